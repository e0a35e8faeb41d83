"""The image that `--transport docker` runs: this very installation's code, on BASE_IMAGE."""

import hashlib
import io
import os
import tarfile
from importlib.util import find_spec
from pathlib import Path

import docker
import docker.errors

from steadfed_core.errors import RunError
from steadfed_runtime import events

_FOLDERS = {
    "steadfed_core": "core",
    "steadfed_runtime": "runtime",
    "steadfed_server": "server",
    "steadfed_worker": "worker",
    "steadfed_byzantine": "byzantine",
    "steadfed": "lab",
}
_RECIPE = ("deploy/Dockerfile", "deploy/make_environment.py", "pyproject.toml")


def ensure_image(engine: docker.DockerClient, *, cuda: bool) -> str:
    """STEADFED_IMAGE if that is set. Otherwise it is built once, and kept under a tag of its content."""
    if ready := os.environ.get("STEADFED_IMAGE"):
        return ready
    arguments = {"TORCH": "cuda" if cuda else "cpu"}
    if base := os.environ.get("BASE_IMAGE"):
        arguments["BASE_IMAGE"] = base
    context = _context()
    tag = f"steadfed:{hashlib.sha256(context + repr(arguments).encode()).hexdigest()[:12]}"
    if engine.images.list(tag):
        return tag
    events.emit("building", f"building the image {tag}; the first time takes a few minutes")
    try:
        engine.images.build(
            fileobj=io.BytesIO(context),
            custom_context=True,
            dockerfile=_RECIPE[0],
            buildargs=arguments,
            tag=tag,
            forcerm=True,
            rm=True,
        )
    except docker.errors.BuildError as error:
        raise RunError(
            f"the image could not be built: {error.msg}\nWithout an image registry, set BASE_IMAGE to the tag "
            "that deploy/local-base.sh prints, or STEADFED_IMAGE to an image that you have."
        ) from None
    return tag


def _context() -> bytes:
    """A tar file laid out as the repository is, with no times or owners."""
    here = Path(__file__).parents[1]
    recipe = here / "_image" if (here / "_image").is_dir() else here.parents[1]
    files = {name: recipe / name for name in _RECIPE}
    for package, folder in _FOLDERS.items():
        spec = find_spec(package)
        assert spec is not None
        root = Path(spec.origin or "").parent
        for path in root.rglob("*"):
            if path.is_file() and "__pycache__" not in path.parts:
                files[f"{folder}/{package}/{path.relative_to(root).as_posix()}"] = path
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, path in sorted(files.items()):
            content, entry = path.read_bytes(), tarfile.TarInfo(name)
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    return buffer.getvalue()
