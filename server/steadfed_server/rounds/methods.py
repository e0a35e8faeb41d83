"""The coordinator's half of each method: which round comes next, and the step that its replies give.

No I/O happens here. A round aggregates into `g` and then steps, x ← x − lr·g.

Sources: Toso, Anderson, Pinot and Gupta, equation 1 (`momentum`); Malinovsky, Richtárik, Horváth and
Gorbunov, NeurIPS 2024, equation 10 (`momentum` with `clip`) and Algorithm 1 (`marina`).
"""

import math
import statistics
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from steadfed_core.defences.pipeline import defend
from steadfed_core.errors import DivergedError
from steadfed_core.settings.federation import Federation, Stage
from steadfed_core.settings.method import NORM_WINDOW, Marina, NoCompression, RandK
from steadfed_core.vectors import clip_rows_, descend, norm, row_norms
from steadfed_runtime.wire import federation_pb2 as pb
from steadfed_runtime.wire.kinds import is_full

_ABSURD_WEIGHT = 1e8
_ABSURD_AGGREGATE = 1e15


@dataclass(frozen=True)
class State:
    """`x` is `previous` after one step along `g`. Only `marina` keeps `previous`."""

    x: Tensor
    g: Tensor
    previous: Tensor | None
    steps: int = 0
    full_norm: float = 0.0  # ‖g‖ after the last full round
    recent_norms: tuple[float, ...] = ()  # the last cohorts' median norms
    momenta: Tensor | None = None  # under `defence.over: roster`, each client's last; zero until it is heard

    @classmethod
    def initial(cls, x: Tensor, federation: Federation) -> "State":
        momenta = x.new_zeros(len(federation.names), len(x)) if federation.defence.over == "roster" else None
        return cls(x, torch.zeros_like(x), x if isinstance(federation.method, Marina) else None, momenta=momenta)


@dataclass(frozen=True)
class Step:
    state: State
    radius: float | None
    clipped: list[bool]
    distances: list[float]  # from each reply, once clipped, to the aggregate


def next_kind(federation: Federation, state: State, coin: float) -> pb.Kind:
    method = federation.method
    if isinstance(method, Marina):
        return pb.OPENING if state.steps == 0 else pb.FULL if coin < method.p else pb.DIFFERENCE
    opens = _radius(federation, state) == 0 or (state.momenta is not None and state.steps == 0)
    return pb.OPENING if opens else pb.MOMENTUM


def sampling_stage(federation: Federation, kind: pb.Kind) -> Stage:
    """Sets the round's quorum. Over the roster, another stage's defence aggregates it."""
    return federation.full_stage() if is_full(kind) else federation.usual_stage()


def _radius(federation: Federation, state: State) -> float | None:
    method = federation.method
    if method.clip is None:
        return None
    if isinstance(method, Marina):
        # The paper's radius follows ‖g‖, which each bad cohort can grow by a factor of 1 + clip.
        return method.clip * min(norm(state.g), state.full_norm if method.cap_radius else math.inf)
    if isinstance(federation.compression, NoCompression):
        return method.clip * norm(state.g)
    return method.clip * statistics.median_low(state.recent_norms or [0.0])


def advance(
    federation: Federation,
    state: State,
    kind: pb.Kind,
    vectors: Tensor,
    count: int,
    mask: Tensor | None,
    rng: np.random.Generator,
) -> Step:
    """One step from the first `count` rows of `vectors`, which it overwrites; the rest are zero padding.

    Under a shared mask the rows hold only the masked coordinates.
    """
    replies, stage = vectors[:count], federation.aggregating_stage(full_round=is_full(kind))
    compressed = not isinstance(federation.compression, NoCompression)
    radius = _radius(federation, state) if kind in (pb.MOMENTUM, pb.DIFFERENCE) else None
    around_g = kind == pb.MOMENTUM and radius is not None and not compressed
    if around_g:
        replies -= state.g
    norms = row_norms(replies) if federation.method.clip is not None else None
    clipped = [False] * count if radius is None else clip_rows_(replies, radius, norms).tolist()

    # Differences are aggregated before g is added: in float32 that offset would drown them.
    adds_to_g = around_g or kind == pb.DIFFERENCE
    start = None if adds_to_g else state.g if mask is None else state.g[mask]
    g = defend(vectors, pre=stage.pre, aggregator=stage.aggregator, f=stage.f, rng=rng, start=start)
    distances = row_norms(replies, g).tolist()
    if mask is not None:
        g = torch.zeros_like(state.g).index_copy_(0, mask, g)
    if adds_to_g:
        g = g.add_(state.g) if mask is None else state.g.index_add(0, mask, g[mask])
    x = descend(state.x, g, federation.method.lr)
    _check_divergence(x, g)

    after = replace(state, x=x, g=g, steps=state.steps + 1)
    if isinstance(federation.method, Marina):
        after = replace(after, previous=state.x, full_norm=state.full_norm if kind == pb.DIFFERENCE else norm(g))
    elif compressed and norms is not None:
        after = replace(after, recent_norms=_recent_norms(federation, state, kind, norms))
    return Step(after, radius, clipped, distances)


def advance_over_roster(
    federation: Federation, state: State, kind: pb.Kind, vectors: Tensor, names: list[str], rng: np.random.Generator
) -> Step:
    """Keeps the replies of `names` in `state`, and steps on everyone's last."""
    assert state.momenta is not None
    places = {name: place for place, name in enumerate(federation.names)}
    rows = [places[name] for name in names]
    state.momenta.index_copy_(0, torch.tensor(rows, device=vectors.device), vectors[: len(rows)])
    everyone = state.momenta if federation.method.clip is None else state.momenta.clone()
    step = advance(federation, state, kind, everyone, len(everyone), None, rng)
    return replace(step, clipped=[step.clipped[row] for row in rows], distances=[step.distances[row] for row in rows])


def _recent_norms(federation: Federation, state: State, kind: pb.Kind, norms: Tensor) -> tuple[float, ...]:
    typical: float = statistics.median(norms.tolist())
    if kind != pb.OPENING:
        return (*state.recent_norms, typical)[-NORM_WINDOW:]
    if isinstance(federation.compression, RandK):
        typical *= math.sqrt(len(state.x) / federation.compression.kept(len(state.x)))
    return (typical,)


def _check_divergence(x: Tensor, g: Tensor) -> None:
    for what, vector, limit in (("the aggregate", g, _ABSURD_AGGREGATE), ("a weight", x, _ABSURD_WEIGHT)):
        largest = max(abs(float(end)) for end in torch.aminmax(vector))
        if not largest <= limit:
            raise DivergedError(f"{what} reached {largest:.3g}")
