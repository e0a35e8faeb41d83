"""Short sequences of steps on a vector, each with a state of its own, as in optax.

A site passes its reply through one chain before encoding it, and the coordinator passes the aggregate through
another before it moves the model. All states of a chain are kept as one flat mapping, under `STEP.NAME`.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass

from steadfed_core.deferred import Tensor
from steadfed_core.vectors import clip_rows_

Tensors = Mapping[str, Tensor]


class Transform(ABC):
    """One step of a chain. Each tensor of its state has one entry for each of the vector's."""

    def start(self, like: Tensor) -> Tensors:
        """Its state before the first vector."""
        return {}

    @abstractmethod
    def apply(self, vector: Tensor, state: Tensors) -> tuple[Tensor, Tensors]:
        """The new vector and the new state. It modifies neither of the old ones."""


Chain = Mapping[str, Transform]


def start_chain(chain: Chain, like: Tensor) -> dict[str, Tensor]:
    return {f"{name}.{key}": value for name, step in chain.items() for key, value in step.start(like).items()}


def apply_chain(chain: Chain, vector: Tensor, states: Tensors) -> tuple[Tensor, dict[str, Tensor]]:
    """A step that finds no state in `states` starts afresh."""
    after: dict[str, Tensor] = {}
    for name, step in chain.items():
        own = {key.removeprefix(f"{name}."): value for key, value in states.items() if key.startswith(f"{name}.")}
        vector, state = step.apply(vector, own or step.start(vector))
        after |= {f"{name}.{key}": value for key, value in state.items()}
    return vector, after


def apply_chain_at(mask: Tensor, chain: Chain, vector: Tensor, states: Tensors) -> tuple[Tensor, dict[str, Tensor]]:
    """On the masked coordinates only. Elsewhere the result is zero, and the states stay as they were."""
    whole = {key: states.get(key, value) for key, value in start_chain(chain, vector).items()}
    values, after = apply_chain(chain, vector[mask], {key: value[mask] for key, value in whole.items()})
    result = vector.new_zeros(len(vector)).index_copy_(0, mask, values)
    return result, {key: whole[key].index_copy(0, mask, value) for key, value in after.items()}


@dataclass(frozen=True)
class NormLimit(Transform):
    """Shortens a vector that is longer than `limit`."""

    limit: float

    def apply(self, vector: Tensor, state: Tensors) -> tuple[Tensor, Tensors]:
        limited = vector.clone()
        clip_rows_(limited[None], self.limit)
        return limited, state


@dataclass(frozen=True)
class Scale(Transform):
    factor: float

    def apply(self, vector: Tensor, state: Tensors) -> tuple[Tensor, Tensors]:
        return vector * self.factor, state
