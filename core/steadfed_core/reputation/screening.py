"""A round under `defence.reputation`: the defence goes without the barred, and the radius follows the roster."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from steadfed_core.deferred import Tensor
from steadfed_core.methods.values import Replies, RoundKind, State, Step
from steadfed_core.randomness import derive, generator
from steadfed_core.reputation.standing import Reputation
from steadfed_core.settings.federation import Federation, Stage
from steadfed_core.vectors import clip_rows_, norm, row_norms

_OPENING_RADIUS = 2.0  # times the median reply


Defend = Callable[[Tensor, "Tensor | None"], Tensor]


def screened(
    advance: Callable[[State, Replies], Step],
    federation: Federation,
    state: State,
    replies: Replies,
    names: list[str],
    secret: bytes,
    number: int,
) -> Step:
    """Records the replies of `names` in round `number`, and then calls `advance`."""
    kind, rows, roster = replies.kind, replies.vectors[: replies.count], federation.names
    reputation, rng = Reputation.found_in(state), generator(secret, "round", number)
    if set(reputation.names) != set(roster):
        reputation = reputation.for_roster(sorted(roster, key=lambda name: derive(secret, "place", name)))
    stretch = replies.compressor.stretch(len(state.x)) if kind.is_full else 1.0
    covered = federation.defence.f
    reputation = reputation.after_round(names, rows, full=kind.is_full, rng=rng, stretch=stretch, covered=covered)
    aggregated = roster if federation.defence.over == "roster" else names
    if barred_rows := [row for row, name in enumerate(aggregated) if name in reputation.barred]:
        replies = replace(replies, defend=_without(barred_rows, federation.aggregating_stage(kind), rng))
    if federation.method.clip is None and not kind.is_full and federation.defence.over == "cohort":
        replies = replace(replies, defend=_limited(replies.defend, reputation.typical_length))
    radius = _OPENING_RADIUS * float(row_norms(rows).median()) if kind is RoundKind.OPENING else 0
    clipped = clip_rows_(rows, radius).tolist() if radius else []
    step = advance(reputation.kept_in(state), replies)
    step = replace(step, state=reputation.kept_in(step.state), barred=sorted(reputation.barred))
    return replace(step, radius=radius, clipped=clipped) if radius else step


def _limited(defend: Defend, length: float) -> Defend:
    """Without clipping, one cohort with more than `f` liars could take a step of any length before they are known."""

    def limited(vectors: Tensor, start: Tensor | None) -> Tensor:
        defended = defend(vectors, start)
        return defended * (length / found) if 0 < length < (found := norm(defended)) else defended

    return limited


def _without(rows: Sequence[int], stage: Stage, rng: np.random.Generator) -> Defend:
    """The stage's defence on the other rows. It keeps `f` as far as they suffice: at least `f` less those left out."""

    def defend(vectors: Tensor, start: Tensor | None) -> Tensor:
        kept = np.delete(np.arange(len(vectors)), rows).tolist()
        for f in range(stage.f, -1, -1):
            if (smaller := replace(stage, f=f)).vectors_needed <= len(kept):
                return smaller.defence(rng)(vectors[kept], start)
        return vectors.new_zeros(vectors.shape[1])

    return defend
