"""Label flipping."""

from dataclasses import replace
from typing import TYPE_CHECKING, ClassVar, Literal, final

from steadfed_byzantine.attacks.base import Attack
from steadfed_core.settings.schema import Schema

if TYPE_CHECKING:
    from steadfed_worker.learning.examples import Examples


@final
class LabelFlip(Attack):
    """Computes honestly, on the classes in reverse order."""

    kind: Literal["label_flip"] = "label_flip"
    poisons: ClassVar[bool] = True

    def poison(self, schema: Schema, train: "Examples") -> "Examples":
        return replace(train, y=len(schema.classes or ()) - 1 - train.y)
