"""The packages that only some features need."""

from importlib.util import find_spec

from steadfed_core.errors import InputError, listing

_MODULES = {
    "onnx": ("onnx", "onnxscript", "onnxruntime"),
    "pretrained": ("huggingface_hub", "peft", "timm", "transformers"),
    "tensorboard": ("tensorboard",),
}


def require(extra: str, purpose: str) -> None:
    if missing := [name for name in _MODULES[extra] if find_spec(name) is None]:
        raise InputError(f"{purpose} needs {listing(missing)}. Run: pip install 'steadfed[{extra}]'")
