"""Installs Python and steadfed's dependencies for an image: `make_environment.py PYPROJECT PREFIX cpu|cuda`.

PyPI's Linux torch is a CUDA build of several GB, so the CPU build comes from conda-forge, by way of
py-rattler. Everything else comes from pip. What only compilers and test suites need is then removed.
"""

import asyncio
import shutil
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

import rattler

IN_IMAGE = "/opt/environment"
UNUSED = [
    "include",
    "share/man",
    "share/doc",
    "share/terminfo",
    "lib/*.a",
    "lib/libtcl*",
    "lib/libtk*",
    "lib/tcl*",
    "lib/tk*",
    "lib/python3.*/site-packages/torch/include",
    "lib/python3.*/site-packages/torch/test",
    "lib/python3.*/site-packages/pyarrow/include",
    "lib/python3.*/site-packages/pyarrow/*flight*",
    "lib/python3.*/site-packages/*/**/tests",
    "lib/python3.*/**/__pycache__",
]


async def install_conda_packages(prefix: Path, torch: str) -> None:
    wanted = ["python 3.12.*", "pip", *(["numpy", "pytorch ==2.13.0 cpu_generic*"] if torch == "cpu" else [])]
    records = await rattler.solve(["conda-forge"], wanted, virtual_packages=rattler.VirtualPackage.detect())
    with tempfile.TemporaryDirectory() as cache:
        await rattler.install(records, prefix, Path(cache), show_progress=False, alternative_target_prefix=IN_IMAGE)


def main(pyproject: str, folder: str, torch: str) -> None:
    prefix = Path(folder)
    asyncio.run(install_conda_packages(prefix, torch))
    dependencies = tomllib.loads(Path(pyproject).read_text())["project"]["dependencies"]
    python = prefix / "bin" / "python"
    subprocess.run([python, "-m", "pip", "install", "-q", "--no-cache-dir", "--no-compile", *dependencies], check=True)
    for path in [path for pattern in UNUSED for path in prefix.glob(pattern)]:
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)
    # Caches the bytecode of only what a role imports.
    used = "import torch, grpc, pydantic, typer, rich.table, yaml, cryptography.x509, safetensors.numpy, tornado.web"
    subprocess.run([python, "-c", used], check=True)
    (prefix / f"torch-{torch}").touch()


if __name__ == "__main__":
    main(*sys.argv[1:])
