"""The coordinator's side of a training round: its method's step, on the cohort or on the whole roster."""

from functools import partial

import numpy as np
import torch

from steadfed_core.defences.pipeline import defend_in_blocks
from steadfed_core.errors import DivergedError
from steadfed_core.methods import over_roster
from steadfed_core.methods.values import Replies, RoundKind, State, Step
from steadfed_core.randomness import derive
from steadfed_core.reputation.screening import screened
from steadfed_core.schedules.base import When
from steadfed_core.settings.federation import Federation

_ABSURD_WEIGHT = 1e8
_ABSURD_AGGREGATE = 1e15
# Blocks save one copy of the model, but the rule chooses again for each. That pays with a few, long vectors.
_IN_BLOCKS_FROM, _IN_BLOCKS_UP_TO = 2**24, 12  # parameters; vectors


def start(federation: Federation, x: torch.Tensor) -> State:
    state = federation.method.start(x)
    return over_roster.with_room_for(state, len(federation.names)) if federation.defence.over == "roster" else state


def next_round(federation: Federation, state: State, coin: float) -> RoundKind:
    if federation.defence.over == "roster" and state.steps == 0:
        return RoundKind.OPENING  # to hear from everyone once
    return federation.method.next_round(state, federation.compression, coin)


def as_replies(
    federation: Federation,
    kind: RoundKind,
    vectors: torch.Tensor,
    count: int,
    mask: torch.Tensor | None,
    rng: np.random.Generator,
) -> Replies:
    """With the round's defence. `rng` shuffles buckets."""
    stage, in_blocks = federation.aggregating_stage(kind), None
    pays = vectors.shape[1] >= _IN_BLOCKS_FROM and len(vectors) <= _IN_BLOCKS_UP_TO
    # A user's rule and the reputation need the whole of each vector, and a user's method may read them again.
    if pays and stage.aggregator.plugin is None and not federation.defence.reputation:
        in_blocks = partial(defend_in_blocks, pre=stage.pre, aggregator=stage.aggregator, f=stage.f, rng=rng)
    expendable = federation.method.plugin is None
    return Replies(kind, vectors, count, mask, federation.compression, stage.defence(rng), expendable, in_blocks)


def advance(
    federation: Federation, state: State, replies: Replies, names: list[str], number: int, secret: bytes
) -> Step:
    """`names` are those who replied. Raises DivergedError if the result is absurd."""
    method, when = federation.method, When(number, federation.rounds)

    def plain(state: State, replies: Replies) -> Step:
        if federation.defence.over == "cohort":
            return method.advance(state, replies, when)
        places = {name: place for place, name in enumerate(federation.names)}
        return over_roster.advance_over_roster(method, state, replies, [places[name] for name in names], when)

    if federation.defence.reputation:
        step = screened(plain, federation, state, replies, names, derive(secret, "reputation"), number)
    else:
        step = plain(state, replies)
    for what, vector, limit in (
        ("the aggregate", step.state.g, _ABSURD_AGGREGATE),
        ("a weight", step.state.x, _ABSURD_WEIGHT),
    ):
        largest = max(abs(float(end)) for end in torch.aminmax(vector))
        if not largest <= limit:
            raise DivergedError(f"{what} reached {largest:.3g}")
    return step
