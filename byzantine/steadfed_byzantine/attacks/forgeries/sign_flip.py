"""Sign flipping."""

from typing import TYPE_CHECKING, ClassVar, Literal, final

from steadfed_byzantine.attacks.base import Forgery
from steadfed_core.deferred import Tensor

if TYPE_CHECKING:
    from steadfed_byzantine.collusion.view import RoundView


@final
class SignFlip(Forgery):
    """Its own honest vector, reversed."""

    kind: Literal["sign_flip"] = "sign_flip"
    reads_vectors: ClassVar[bool] = False
    is_individual: ClassVar[bool] = True

    def forge(self, now: "RoundView") -> Tensor:
        return -now.own
