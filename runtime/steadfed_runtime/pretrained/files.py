"""A pretrained model's files: its settings, its tokeniser and its weights as safetensors. Never code or pickles."""

import hashlib
import json
import os
import re
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from steadfed_core.errors import InputError
from steadfed_core.settings.model import Model
from steadfed_core.settings.pretrained import Pretrained, is_hub_name
from steadfed_runtime.documents import locate
from steadfed_runtime.extras import require

_READ = [
    "config.json",
    "model.safetensors",
    "model.safetensors.index.json",
    "model-*-of-*.safetensors",
    "preprocessor_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "vocab.txt",
    "vocab.json",
    "merges.txt",
    "spiece.model",
    "sentencepiece.bpe.model",
    "tokenizer.model",
]
# Keys through which Transformers would fetch a kernel, or read weights from a file that is not hashed.
_REACHES_OUT = re.compile(r'implementation[^"]*": (\{[^}]*)?"[^"]*/|"(transformers_weights|quantization_config)"')


@dataclass(frozen=True)
class ModelFiles:
    folder: Path
    name: str  # for messages

    def __post_init__(self) -> None:
        names = {path.name for path in self._paths}
        if "config.json" not in names or not names & {"model.safetensors", "model.safetensors.index.json"}:
            raise InputError(
                f"{self.name} needs config.json and model.safetensors; weights in any other format are never loaded. "
                "Choose another model, or save this one with safetensors."
            )
        if (self.folder / "adapter_config.json").exists() or _REACHES_OUT.search(json.dumps(self.config)):
            raise InputError(f"{self.name} would load code or weights from elsewhere. Choose a plain, whole model.")
        if "model.safetensors.index.json" in names:
            shards = self._json("model.safetensors.index.json").get("weight_map")
            if not isinstance(shards, dict) or not set(map(str, shards.values())) <= names:
                raise InputError(f"{self.name} lacks some of the safetensors files that its index lists. Get it again.")

    @cached_property
    def _paths(self) -> list[Path]:
        return sorted(path for path in self.folder.glob("*") if any(fnmatchcase(path.name, each) for each in _READ))

    def _json(self, name: str) -> dict[str, Any]:
        try:
            return dict(json.loads((self.folder / name).read_bytes()))
        except (OSError, ValueError, TypeError, RecursionError) as error:
            raise InputError(f"the {name} of {self.name} cannot be read ({error}). Get it again.") from None

    @cached_property
    def config(self) -> dict[str, Any]:
        return self._json("config.json")

    @property
    def kind(self) -> str:
        """As `model.backbone` would name it."""
        return "timm" if "architecture" in self.config else "transformer"

    @property
    def digest(self) -> str:
        """The SHA-256 of a list of each file's SHA-256 and name, as `sha256sum` prints it."""
        lines = []
        for path in self._paths:
            stat = path.stat()
            found = _sha256(path, (stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns))
            lines.append(f"{found}  {path.name}\n")
        return hashlib.sha256("".join(lines).encode()).hexdigest()


@cache
def _sha256(path: Path, _version: tuple[int, ...]) -> str:
    """A file that has been changed or replaced has another version, and is read again."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def names_pretrained(text: str) -> bool:
    """As opposed to code, or a built-in kind."""
    return os.path.isfile(os.path.join(text, "config.json")) or ("/" in text and ":" not in text)  # noqa: PTH113, PTH118


def located(name: str, base: Path) -> str:
    """A name as a user wrote it: a folder's absolute path if there is one from `base`, or else a name on the Hub."""
    if name and (folder := locate(base, Path(name))).is_dir():
        return str(folder)
    if not is_hub_name(name):
        raise InputError(
            f"the pretrained model {name[:200]!r} is no folder, and no name such as timm/resnet18.a1_in1k. Check it."
        )
    return name


def with_folder_located(model: Model, base: Path) -> Model:
    """For a settings file in the folder `base`."""
    if not isinstance(backbone := model.backbone, Pretrained):
        return model
    return model.model_copy(update={"backbone": backbone.model_copy(update={"name": located(backbone.name, base)})})


def files_of(settings: Pretrained, *, fetch: bool = True) -> ModelFiles:
    """Without `fetch`, only what this machine has already."""
    name = settings.name if settings.is_folder else settings.repository
    files = files_named(name, settings.revision, fetch=fetch)
    if files.kind != settings.kind:
        raise InputError(f"{name} is no {settings.kind} model. Set model.backbone.kind to {files.kind}.")
    return files


def files_named(name: str, revision: str | None = None, *, fetch: bool = True) -> ModelFiles:
    require("pretrained", "a pretrained backbone")
    if (folder := Path(name)).is_absolute():
        if not folder.is_dir():
            raise InputError(f"the pretrained model's folder {name} is gone. Pass its new place as --backbone.")
        return ModelFiles(folder, name)
    return _from_hub(name, revision, fetch)


@cache
def _from_hub(name: str, revision: str | None, fetch: bool) -> ModelFiles:
    from huggingface_hub import snapshot_download, utils

    utils.disable_progress_bars()
    utils.logging.set_verbosity_error()
    try:
        folder = snapshot_download(
            name, revision=revision, allow_patterns=_READ, ignore_patterns="*/*", local_files_only=not fetch
        )
    except Exception as error:  # of its HTTP client too
        if not fetch:
            raise InputError(f"{name!a} is not on this machine. To fetch it, pass that name as --backbone.") from None
        cause = (str(error).strip() or type(error).__name__).splitlines()[0][:200].rstrip(".")
        raise InputError(
            f"cannot fetch {name!a} from the Hugging Face Hub: {cause}.\n"
            "Check its name and the network, or give the folder of a copy in place of the name."
        ) from None
    return ModelFiles(Path(folder), name)


def pinned(settings: Pretrained) -> Pretrained:
    """With the commit that its name stands for now, so that sites and later predictions get the same files."""
    folder = files_of(settings).folder
    return settings if settings.is_folder else settings.model_copy(update={"revision": folder.name})
