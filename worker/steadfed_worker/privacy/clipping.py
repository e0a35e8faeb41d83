"""The sum of a batch's gradients, with each row's own cut to a length. A row whose gradient is absurd counts as zero.

The gradient is that of the common head: a site's own head would let one row move every other row's gradient.
"""

import contextlib
import warnings
from collections.abc import Iterator, Mapping
from typing import Protocol

import torch
from torch import Tensor, nn

from steadfed_core.models.shared import SharedModel
from steadfed_core.problems import Problem
from steadfed_core.settings.model import Cnn, Identity, Linear, Mlp, MnistCnn, ResNet18
from steadfed_runtime import events
from steadfed_worker.learning.examples import Examples
from steadfed_worker.privacy.library import ROW_GRADIENTS

_ABSURD_NORM = 1e15
_UNDERFLOW = 1e-15  # more than float32 can lose of a norm, which another factor might magnify
_VALUES_AT_ONCE = 2**24  # of rows' gradients in memory


class Clipper(Protocol):
    def __call__(self, rows: Examples, clip: float, seed: int) -> Tensor:
        """In float64, at the model's present `x`. `seed` is for dropout."""

    def features(self, rows: Examples) -> Tensor:
        """Each row's, which depend on no other row."""


def clipper_for(shared: SharedModel, problem: Problem) -> Clipper:
    known = isinstance(problem.model.backbone, Identity | Linear | Mlp | Cnn | MnistCnn | ResNet18)
    return ByLayer(shared, problem) if known else ByRow(shared, problem)


def _factors(norms: Tensor, clip: float) -> Tensor:
    return torch.where(norms < _ABSURD_NORM, (clip / (norms * (1 + 1e-6))).clamp(max=1), 0.0).float()


def _weighted(factors: Tensor, rows: Tensor) -> Tensor:
    """With zeros for the rows whose factor is 0, whatever they held."""
    return rows if bool(factors.all()) else rows.where((factors > 0).view(-1, *[1] * (rows.ndim - 1)), 0.0)


def _norms(rows: Tensor) -> Tensor:
    norms: Tensor = torch.linalg.vector_norm(rows.reshape(len(rows), -1), dim=1)
    return norms.double()


def _pieces(rows: Examples, values_per_row: int) -> Iterator[Examples]:
    for piece in rows.pieces() if len(rows) else ():
        size = max(1, _VALUES_AT_ONCE // max(1, values_per_row))
        yield from map(Examples, piece.x.split(size), piece.y.split(size))


class ByLayer:
    """For the built-in backbones, whose layers keep rows apart and run once: one pass, and Opacus's rule by layer.

    A dense layer's gradients are never laid out by row. Their norms follow from its inputs and its slopes.
    """

    def __init__(self, shared: SharedModel, problem: Problem) -> None:
        self._shared, self._problem = shared, problem
        self._names: dict[Tensor, str] = {each: name for name, each in shared.module.named_parameters()}
        self._layers = [layer for layer in shared.module.modules() if list(layer.parameters(recurse=False))]
        self._values = sum(p.numel() for each in self._layers if type(each) is not nn.Linear for p in each.parameters())

    def __call__(self, rows: Examples, clip: float, seed: int) -> Tensor:
        total = torch.zeros_like(self._shared.x, dtype=torch.float64)
        parts = self._shared.named(total)
        if not self._values:  # dense layers alone, which can take far more images at once
            rows = Examples(rows.x.flatten(1), rows.y)
        for piece in _pieces(rows, self._values):
            for parameter, clipped in self._sums(piece, clip):
                parts[self._names[parameter]] += clipped
        return total

    @torch.no_grad()
    def features(self, rows: Examples) -> Tensor:
        return torch.cat([self._shared.features(piece.x) for piece in rows.pieces()])

    def _passes(self, rows: Examples) -> dict[nn.Module, tuple[Tensor, Tensor]]:
        """Each layer's inputs, and the slopes of each row's loss by its outputs."""
        shared, seen = self._shared, dict[nn.Module, tuple[Tensor, Tensor]]()
        assert shared.common is not None

        def note(layer: nn.Module, inputs: tuple[Tensor], outputs: Tensor) -> None:
            seen[layer] = inputs[0].detach(), outputs

        with contextlib.ExitStack() as hooks:
            for layer in self._layers:
                hooks.enter_context(layer.register_forward_hook(note))
            scores = shared.common(shared.features(rows.x))
        loss = self._problem.training_loss(scores, rows.y) * len(rows)
        slopes = torch.autograd.grad(loss, [outputs for _, outputs in seen.values()])
        return {layer: (inputs, slope) for (layer, (inputs, _)), slope in zip(seen.items(), slopes, strict=True)}

    def _sums(self, rows: Examples, clip: float) -> Iterator[tuple[Tensor, Tensor]]:
        dense, laid_out, norms = {}, dict[nn.Parameter, Tensor](), list[Tensor]()
        passes = self._passes(rows)
        with torch.no_grad():
            for layer, (inputs, slopes) in passes.items():
                if type(layer) is nn.Linear:
                    dense[layer] = inputs, slopes
                    steep = _norms(slopes) + _UNDERFLOW
                    norms += [steep * (_norms(inputs) + _UNDERFLOW), *[steep] * (layer.bias is not None)]
                else:  # Opacus reads images by strides that assume the usual layout
                    laid_out |= ROW_GRADIENTS[type(layer)](layer, [inputs.contiguous()], slopes.contiguous())
            factors = _factors(torch.stack([*norms, *map(_norms, laid_out.values())]).norm(dim=0), clip)
        for layer, (inputs, slopes) in dense.items():
            slopes = _weighted(factors, slopes) * factors[:, None]
            yield layer.weight, slopes.T @ _weighted(factors, inputs)
            if layer.bias is not None:
                yield layer.bias, slopes.sum(dim=0)
        for parameter, gradients in laid_out.items():
            yield parameter, torch.tensordot(factors, _weighted(factors, gradients), 1)


class _Scores(nn.Module):
    def __init__(self, shared: SharedModel) -> None:
        super().__init__()
        self.backbone, self.head, self._shared = shared.module["backbone"], shared.module["head"], shared

    def forward(self, inputs: Tensor) -> Tensor:
        scores: Tensor = self.head(self._shared.backbone(inputs))
        return scores


class ByRow:
    """For any other module. It only ever sees a batch of one row, so nothing that it does can mix two.

    torch.func runs many such batches at once. A module that it cannot follow, such as one that branches on its input,
    takes them in turn.
    """

    def __init__(self, shared: SharedModel, problem: Problem) -> None:
        self._shared, self._problem, self._scores = shared, problem, _Scores(shared)
        self._in_turn = False

    def __call__(self, rows: Examples, clip: float, seed: int) -> Tensor:
        shared = self._shared
        total = torch.zeros_like(shared.x, dtype=torch.float64)
        with shared.training(seed, 1):
            for piece in _pieces(rows, shared.d):
                gradients = self._gradients(piece)
                factors = _factors(torch.stack([*map(_norms, gradients.values())]).norm(dim=0), clip)
                for name, part in shared.named(total).items():
                    part += torch.tensordot(factors, _weighted(factors, gradients[name]), 1)
        return total

    @torch.no_grad()
    def features(self, rows: Examples) -> Tensor:
        found = rows.y.new_zeros((len(rows), self._shared.width), dtype=torch.float32)
        for place, x in enumerate(rows.x):
            with self._alone():
                found[place] = self._shared.features(x[None])[0]
        return found

    def _gradients(self, rows: Examples) -> Mapping[str, Tensor]:
        if not self._in_turn:
            try:
                with warnings.catch_warnings(action="ignore"):  # of operations that it runs in turn itself
                    return self._at_once(rows)
            except Exception:
                self._in_turn = True
        found = [self._shared.named(self._one(x, y)) for x, y in zip(rows.x.split(1), rows.y.split(1), strict=True)]
        return {name: torch.stack([each[name] for each in found]) for name in found[0]}

    def _at_once(self, rows: Examples) -> Mapping[str, Tensor]:
        def loss(parameters: dict[str, Tensor], x: Tensor, y: Tensor) -> Tensor:
            scores = torch.func.functional_call(self._scores, parameters, x[None])
            return self._problem.training_loss(scores, y[None])

        trained = {name: p.detach() for name, p in self._shared.module.named_parameters() if p.requires_grad}
        each = torch.func.vmap(torch.func.grad(loss), in_dims=(None, 0, 0), randomness="different")
        return {name: found.float() for name, found in each(trained, rows.x, rows.y).items()}

    def _one(self, x: Tensor, y: Tensor) -> Tensor:
        shared = self._shared
        assert shared.common is not None
        with self._alone():
            return shared.gradient(self._problem.training_loss(shared.common(shared.features(x)), y))
        return torch.zeros_like(shared.x)

    @contextlib.contextmanager
    def _alone(self) -> Iterator[None]:
        """No buffer remembers the last row. A site that stopped at a row on which its module fails would reveal it."""
        if self._shared.local:
            self._shared.local.load({})
        try:
            yield
        except Exception as error:
            events.warn("note", f"a row counts as zeros, since the backbone fails on it: {error}")
