"""What a user's own backbone needs beyond a built-in one: checks, buffers, dropout and BatchNorm."""

import contextlib
import hashlib
from collections.abc import Iterable, Iterator, Mapping, Sequence

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from steadfed_core.errors import InputError
from steadfed_core.settings.plugin import Plugin


def build_custom(plugin: Plugin, shape: Sequence[int]) -> tuple[nn.Module, int]:
    """`plugin(shape, **options)` gives the module. Its output is flattened."""
    module = plugin.call(tuple(shape))
    if not isinstance(module, nn.Module):
        raise InputError(f"{plugin.name} gave a {type(module).__name__}, but a backbone is a torch.nn.Module.")
    with plugin.blamed(), torch.no_grad():
        outputs = module.cpu().eval()(torch.zeros(2, *shape))
    if not isinstance(outputs, Tensor) or outputs.ndim < 2 or len(outputs) != 2 or outputs.dtype != torch.float32:
        raise InputError(f"{plugin.name} must map a batch of inputs to one float32 tensor of (batch, features).")
    if any(p.requires_grad and p.dtype != torch.float32 for p in module.parameters()):
        raise InputError(f"{plugin.name} has trainable parameters that are not float32. Convert it with .float().")
    return module, outputs[0].numel()


def fingerprint(module: nn.Module) -> str:
    """Of what must be the same everywhere but is never sent: the layout, and the frozen values."""
    digest = hashlib.sha256()
    for name, parameter in module.named_parameters():
        digest.update(f"{name} {tuple(parameter.shape)} {parameter.requires_grad}".encode())
        if not parameter.requires_grad:
            # To three digits, since random initial values differ in their last bit between processors.
            digest.update(f"{float(parameter.double().abs().sum()):.3g}".encode())
    return digest.hexdigest()[:16]


def _is_frozen(layer: nn.Module) -> bool:
    parameters = list(layer.parameters())
    return bool(parameters) and not any(parameter.requires_grad for parameter in parameters)


class LocalState:
    """A module's buffers belong to whichever client is using it."""

    def __init__(self, module: nn.Module, device: torch.device) -> None:
        self._module = module
        self._devices = [device] if device.type == "cuda" else []
        norms = [layer for layer in module.modules() if isinstance(layer, _BatchNorm)]
        self._frozen_norms = [layer for layer in norms if _is_frozen(layer)]
        self._live_norms = [layer for layer in norms if not _is_frozen(layer) and layer.track_running_stats]
        self._initial = self.buffers()

    def buffers(self) -> dict[str, Tensor]:
        return {name: buffer.detach().clone() for name, buffer in self._module.named_buffers()}

    def load(self, buffers: Mapping[str, Tensor]) -> None:
        for name, buffer in self._module.named_buffers():
            buffer.data = buffers.get(name, self._initial[name]).clone()

    @contextlib.contextmanager
    def training(self, noise: int, rows: int) -> Iterator[None]:
        """The same `noise` gives the same dropout. BatchNorm cannot normalise one row by itself."""
        self._module.train()
        for layer in self._frozen_norms + (self._live_norms if rows < 2 else []):
            layer.eval()
        try:
            with torch.random.fork_rng(devices=self._devices):
                torch.default_generator.manual_seed(noise)
                if self._devices:
                    torch.cuda.manual_seed(noise)
                yield
        finally:
            self._module.eval()

    def calibrate(self, batches: Iterable[Tensor]) -> None:
        """Measure BatchNorm's statistics afresh, as those of earlier rounds belong to earlier weights."""
        usable = [batch for batch in batches if len(batch) > 1]
        if not (self._live_norms and usable):
            return
        momenta, seen = [layer.momentum for layer in self._live_norms], 0
        with torch.no_grad():
            for batch in usable:
                seen += len(batch)
                for layer in self._live_norms:
                    layer.train().momentum = len(batch) / seen
                self._module(batch)
        for layer, momentum in zip(self._live_norms, momenta, strict=True):
            layer.eval().momentum = momentum
