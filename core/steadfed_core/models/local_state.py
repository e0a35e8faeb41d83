"""The parts of a user's module that belong to whichever client is using it: buffers, and dropout's noise."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm, _NormBase

_WARM_UP_STEPS, _WARM_UP_ROWS = 200, 64


def storable(tensor: Tensor) -> Tensor:
    """With the same values in a dtype that NumPy has."""
    return tensor.detach().float() if tensor.dtype == torch.bfloat16 else tensor.detach()


class Buffers:
    """Copies a module's buffers out and in. It may replace, reshape or add some as it runs."""

    def __init__(self, module: nn.Module) -> None:
        self._module = module
        self._initial = {name: buffer.detach().clone() for name, buffer in self._current().items()}

    def _current(self) -> dict[str, Tensor]:
        """Sparse ones, such as a graph's edges, are taken to be constants."""
        buffers = self._module.named_buffers()
        return {name: each for name, each in buffers if not nn.parameter.is_lazy(each) and each.layout == torch.strided}

    def buffers(self) -> dict[str, Tensor]:
        return {name: storable(buffer).clone() for name, buffer in self._current().items()}

    def load(self, buffers: Mapping[str, Tensor]) -> None:
        """Those that are not given are as they were at first."""
        current = self._current()
        for name in current | self._initial | dict(buffers):
            value, like = buffers.get(name, self._initial.get(name)), self._initial.get(name, current.get(name))
            if value is not None:
                value = value.to(value.dtype if like is None or like.dtype != torch.bfloat16 else like.dtype, copy=True)
            if value is not None and name in current and not current[name].requires_grad:
                current[name].data = value
            else:
                path, _, attribute = name.rpartition(".")
                self._module.get_submodule(path).register_buffer(attribute, value)


def _is_frozen(layer: nn.Module) -> bool:
    parameters = list(layer.parameters())
    return bool(parameters) and not any(parameter.requires_grad for parameter in parameters)


def _moves_evenly(values: Sequence[Tensor | None]) -> bool:
    """Whether a buffer's successive values are the same, or differ by the same amount whatever the batch."""
    known = [value.double() for value in values if value is not None]
    if len(known) < len(values) or len({value.shape for value in known}) > 1:
        return False
    steps = torch.stack(known).nan_to_num().diff(dim=0)
    return bool((steps == steps[0]).all())


class LocalState(Buffers):
    """`forward` runs `module` on a batch, and `example` is a batch that it runs on."""

    def __init__(self, module: nn.Module, forward: Callable[[Tensor], Tensor], example: Tensor) -> None:
        super().__init__(module)
        self._forward, self._example, self._device = forward, example, example.device
        norms = {name: layer for name, layer in module.named_modules() if isinstance(layer, _NormBase)}
        self._frozen_norms = [layer for layer in norms.values() if _is_frozen(layer)]
        self._live_norms = {n: each for n, each in norms.items() if each.track_running_stats and not _is_frozen(each)}
        self._untrained = True

    def load(self, buffers: Mapping[str, Tensor]) -> None:
        super().load(buffers)
        self._untrained = not buffers

    @contextlib.contextmanager
    def training(self, noise: int, rows: int) -> Iterator[None]:
        """The same `noise` gives the same dropout. BatchNorm cannot normalise one row by itself."""
        self._module.train()
        too_few = [layer for layer in self._live_norms.values() if rows < 2 and isinstance(layer, _BatchNorm)]
        for layer in self._frozen_norms + too_few:
            layer.eval()
        on_gpu = self._device.type == "cuda"
        try:
            with torch.random.fork_rng(devices=[self._device] * on_gpu):
                torch.default_generator.manual_seed(noise)
                if on_gpu:
                    torch.cuda.default_generators[self._device.index].manual_seed(noise)
                yield
        finally:
            self._module.eval()

    @cached_property
    def learnt(self) -> list[str]:
        """The buffers that training changes, and that therefore only a site knows. Counters of steps are left out."""
        states, rows = [self.buffers()], self._example.clone()
        rows[0] = 1
        with self.training(0, len(rows)), torch.no_grad():
            for batch in (rows, rows, self._example):
                self._forward(batch)
                states.append(self.buffers())
        super().load(states[0])
        return [name for name in states[-1] if not _moves_evenly([state.get(name) for state in states])]

    def calibrate(self, batches: Iterable[Tensor]) -> None:
        """Measure the running statistics afresh, as those of earlier rounds belong to earlier weights.

        A site that never trained first lets any other buffers settle, such as those of spectral normalisation.
        """
        usable = [batch for batch in batches if len(batch) > 1]
        if usable and self._untrained and {name.rpartition(".")[0] for name in self.learnt} - self._live_norms.keys():
            self._warm_up(usable)
        norms = list(self._live_norms.values())
        if not (norms and usable):
            return
        momenta, seen = [layer.momentum for layer in norms], 0
        with torch.no_grad():
            for batch in usable:
                seen += len(batch)
                for layer in norms:
                    layer.train().momentum = len(batch) / seen
                self._forward(batch)
        for layer, momentum in zip(norms, momenta, strict=True):
            layer.eval().momentum = momentum

    def _warm_up(self, batches: Sequence[Tensor]) -> None:
        rows = torch.cat(list(batches))
        with self.training(0, 2), torch.no_grad():
            for _ in range(_WARM_UP_STEPS):
                self._forward(rows[torch.randperm(len(rows))[:_WARM_UP_ROWS]])


class DropoutOnly(LocalState):
    """For a pretrained backbone, whose buffers stay as they came."""

    def __init__(self, module: nn.Module, forward: Callable[[Tensor], Tensor], example: Tensor) -> None:
        super().__init__(module, forward, example)
        self._frozen_norms += self._live_norms.values()
        self._live_norms, self.learnt = {}, []

    def _current(self) -> dict[str, Tensor]:
        return {}
