"""Plain gradient descent."""

from typing import ClassVar, Literal, final

from steadfed_core.chains import Tensors
from steadfed_core.deferred import Tensor
from steadfed_core.optimizers.base import Optimizer


@final
class Sgd(Optimizer):
    """Steps along the aggregate as it is."""

    kind: Literal["sgd"] = "sgd"
    is_identity: ClassVar[bool] = True

    def apply(self, vector: Tensor, state: Tensors) -> tuple[Tensor, Tensors]:
        return vector, state
