"""Scaling."""

from typing import TYPE_CHECKING, ClassVar, Literal, final

from steadfed_byzantine.attacks.base import Forgery
from steadfed_core.deferred import Tensor

if TYPE_CHECKING:
    from steadfed_byzantine.collusion.view import RoundView


@final
class Scaling(Forgery):
    """Its own honest vector, times `scale`."""

    kind: Literal["scaling"] = "scaling"
    scale: float = 10.0
    reads_vectors: ClassVar[bool] = False
    is_individual: ClassVar[bool] = True

    def forge(self, now: "RoundView") -> Tensor:
        return self.scale * now.own
