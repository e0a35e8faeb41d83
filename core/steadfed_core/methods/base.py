"""What every method is, and the round that they share: clip, defend, and step."""

import statistics
from abc import abstractmethod
from dataclasses import replace
from typing import TYPE_CHECKING, ClassVar

from steadfed_core.chains import Chain, Scale, Tensors, Transform, apply_chain, apply_chain_at
from steadfed_core.compressors import Compressor
from steadfed_core.defences.pre import PreAggregator
from steadfed_core.deferred import Tensor, torch
from steadfed_core.methods.values import Aggregate, Lengths, Numbers, Objective, Point, Replies, RoundKind, State, Step
from steadfed_core.optimizers import AnyOptimizer
from steadfed_core.optimizers.sgd import Sgd
from steadfed_core.schedules import AnySchedule, Constant
from steadfed_core.schedules.base import When
from steadfed_core.settings.base import Count, Positive, SettingError, added
from steadfed_core.settings.variant import Variant
from steadfed_core.vectors import clip_rows_, descend, norm, row_norms

if TYPE_CHECKING:
    from steadfed_core.settings.federation import Federation

_OPENING_LIMIT = 10.0  # times the median reply: no radius is known yet, and a defence that works stays far within this


class Method(Variant):
    """Both halves of one algorithm. It does no I/O: state goes in and comes out.

    Only `reply` is required. The defaults ask the usual cohort every round, defend its replies, and step along the
    result. Attackers foresee a round by calling these same functions on their estimate of the state.
    """

    lr: Positive
    batch_size: Count = 32
    clip: Positive | None = None
    optimizer: AnyOptimizer = added(Sgd())
    schedule: AnySchedule = added(Constant())

    kinds: ClassVar[tuple[RoundKind, ...]] = (RoundKind.OPENING, RoundKind.MOMENTUM)  # a site refuses any other
    looks_back: ClassVar[bool] = False  # whether a site also needs the previous x

    # The site's half.

    @abstractmethod
    def reply(self, kind: RoundKind, point: Point, objective: Objective, memory: Tensors) -> tuple[Tensor, Tensors]:
        """The vector to send, and the site's next memory. `memory` starts empty, and must not be modified."""

    def outgoing(self) -> Chain:
        """What happens to a reply before it is compressed."""
        return {}

    # The coordinator's half.

    def start(self, x: Tensor) -> State:
        return State(x, torch.zeros_like(x), tensors={"previous": x} if self.looks_back else {})

    def next_round(self, state: State, compressor: Compressor, coin: float) -> RoundKind:
        """`coin` is uniform in [0, 1), and secret. By default, a round opens while there is no radius to clip at."""
        return RoundKind.OPENING if self.radius(state, compressor) == 0 else RoundKind.MOMENTUM

    def radius(self, state: State, compressor: Compressor) -> float | None:
        """Where the next usual round is clipped; None if it is not."""
        return None

    def is_centred(self, compressor: Compressor) -> bool:
        """Whether usual replies estimate `g` itself, so that they are clipped around it."""
        return False

    def remember(self, numbers: Numbers, seen: Lengths) -> Numbers:
        """What `radius` will need of this round. It is called only if `clip` is set."""
        return numbers

    def incoming(self, when: When) -> Chain:
        """What happens to the aggregate before the model steps along it."""
        chain: dict[str, Transform] = {} if self.optimizer.is_identity else {"optimizer": self.optimizer}
        return chain if self.schedule.is_constant else chain | {"schedule": Scale(self.schedule.factor(when))}

    @property
    def steps_along_g(self) -> bool:
        """Whether a step is just −lr·g."""
        return not self.incoming(When(1, 1))

    def aggregate(self, state: State, replies: Replies) -> Aggregate:
        """Clip the replies, and combine them into the new `g`."""
        kind, mask, rows = replies.kind, replies.mask, replies.vectors[: replies.count]
        radius = None if kind.is_full else self.radius(state, replies.compressor)
        around_g = radius is not None and self.is_centred(replies.compressor)
        if around_g:
            rows -= state.g
        norms = None if self.clip is None else row_norms(rows)
        silence = [0.0] * (len(replies.vectors) - replies.count)  # or in a thin round the liars would set the radius
        median_norm = None if norms is None else statistics.median(norms.tolist() + silence)
        clipped = [False] * replies.count if radius is None else clip_rows_(rows, radius, norms).tolist()
        # Differences are aggregated before g is added: in float32 that offset would drown them.
        adds_to_g, distances = around_g or kind is RoundKind.DIFFERENCE, None
        is_g_needed = mask is not None or self.looks_back or not self.steps_along_g
        if in_place := replies.expendable and replies.in_blocks is not None and not is_g_needed:
            defended, distances = state.g, replies._defend_into(state.g, adding=adds_to_g)
        else:
            start = None if adds_to_g else state.g if mask is None else state.g[mask]
            defended = replies.defend(replies.vectors, start)
        if kind is RoundKind.OPENING and median_norm and clip_rows_(defended[None], _OPENING_LIMIT * median_norm):
            distances = None
        if replies.expendable:  # so that the new g and x take their place in memory
            distances = distances or replies.distances_to(defended)
            del rows
            replies.vectors.data = defended.new_empty(0)
        if adds_to_g and not in_place:
            g = defended + state.g if mask is None else state.g.index_add(0, mask, defended)
        else:
            g = defended if mask is None else torch.zeros_like(state.g).index_copy_(0, mask, defended)
        return Aggregate(g, defended, radius, clipped, median_norm, distances)

    def step(self, state: State, g: Tensor, when: When, moving: Tensor | None = None) -> State:
        """Move the model along the aggregate `g`, which is zero outside the coordinates `moving`."""
        chain = self.incoming(when)
        if chain and moving is not None:
            direction, tensors = apply_chain_at(moving, chain, g, state.tensors)
        else:
            direction, tensors = apply_chain(chain, g, state.tensors)
        if self.looks_back:
            tensors |= {"previous": state.x} | ({"direction": direction} if chain else {})
        x = descend(state.x, direction, self.lr)
        return State(x, g, state.steps + 1, {**state.tensors, **tensors}, state.numbers)

    def advance(self, state: State, replies: Replies, when: When) -> Step:
        """One whole round: aggregate, step, and remember."""
        found, adds_to_g = self.aggregate(state, replies), replies.kind is RoundKind.DIFFERENCE
        distances = found.distances or replies.distances_to(found.defended)
        after = self.step(state, found.g, when, None if adds_to_g else replies.mask)
        if found.median_norm is not None:
            seen = Lengths(replies.kind, found.median_norm, norm(found.g), replies.compressor.stretch(len(state.x)))
            after = replace(after, numbers=self.remember(after.numbers, seen))
        is_short = (adds_to_g and self.steps_along_g) if self.looks_back else not adds_to_g
        return Step(after, replies.mask if is_short else None, found.radius, found.clipped, distances)

    # A step read backwards, for attackers.

    def direction_between(self, before: Tensor, after: Tensor, steps: int) -> Tensor:
        """The mean direction of the steps that led from one model to another, in float64."""
        return (before.double() - after) / (self.lr * steps)

    def reply_toward(self, target: Tensor, kind: RoundKind, point: Point) -> Tensor:
        """The reply that, if everyone sent it and nothing clipped it, would make a plain step land on `target`."""
        direction = self.direction_between(point.x, target, 1)
        return (
            direction - point.direction if kind is RoundKind.DIFFERENCE and point.direction is not None else direction
        )

    # What the other settings need to know of it.

    @property
    def has_full_rounds(self) -> bool:
        return self.clip is not None or RoundKind.FULL in self.kinds

    @property
    def defends_usual_rounds(self) -> bool:
        """If not, their replies are clipped and averaged."""
        return True

    def full_round_steps(self, pre: list[PreAggregator], f: int) -> list[PreAggregator]:
        """The pre-aggregators of full rounds, given the usual ones, unless `defence.full_pre` lists them."""
        return pre

    def check(self, federation: "Federation") -> None:
        """Raises SettingError if it cannot work with the other settings."""
        if self.clip is not None and type(self).radius is Method.radius:
            raise SettingError(
                "method.clip", f"method.clip is set, but {self.kind} has no radius.\nRemove method.clip."
            )
