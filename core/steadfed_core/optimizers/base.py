"""What every optimiser is."""

from typing import ClassVar

from steadfed_core.chains import Transform
from steadfed_core.settings.variant import Variant


class Optimizer(Variant, Transform):
    """Turns the aggregate into the direction of a step, coordinate by coordinate. The model moves by −lr times that."""

    is_identity: ClassVar[bool] = False  # whether the direction is the aggregate itself
