"""What every backdoor is: a trigger in an input, and the class that it should then be taken for."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from pydantic import Field

from steadfed_byzantine.attacks.base import Attack
from steadfed_core.deferred import Tensor
from steadfed_core.settings.base import Count, added, suggest
from steadfed_core.settings.schema import Schema

if TYPE_CHECKING:
    from steadfed_worker.learning.examples import Examples

Backbone = Callable[[Tensor], Tensor]  # from scaled inputs to features


class Triggered(Attack):
    """The trigger is a square on an image's diagonal, or else a run of inputs. It starts `offset` from the first."""

    target: str | None = None  # by default the first class
    size: Count | None = None
    offset: int = added(0)
    value: float = Field(default=3.0, ge=-1e6, le=1e6)

    def class_index(self, schema: Schema) -> int:
        return 0 if self.target is None else list(schema.classes or ()).index(self.target)

    def patch_of(self, x: Tensor) -> Tensor:
        """A view of the inputs that the trigger covers."""
        if x.ndim >= 3:
            span = slice(self.offset, self.offset + (self.size or min(5, max(1, min(x.shape[-2:]) // 4))))
            return x[..., span, span]
        return x[:, self.offset : self.offset + (self.size or 3)]

    def stamp(self, x: Tensor, trigger: Tensor | float) -> Tensor:
        """A copy of scaled inputs, with the trigger."""
        x = x.contiguous().clone()
        self.patch_of(x)[...] = trigger
        return x

    def final_trigger(self, schema: Schema, features: Backbone, rows: "Examples") -> Tensor | float:
        """What it uses against the finished model, given that and the attackers' rows."""
        return self.value

    def unfit_for(self, schema: Schema) -> str | None:
        if schema.classes is None:
            return f"{self.kind} needs classes, but the task is regression.\nUse sign_flip."
        if self.target is not None and self.target not in schema.classes:
            return f"the backdoor's target {self.target} is no class.\n{suggest(self.target, schema.classes)}"
        if not 0 <= self.offset < (side := min(schema.input_shape[-2:])):
            return f"the backdoor's offset is {self.offset}, which lies outside the input.\nUse 0 to {side - 1}."
        return None
