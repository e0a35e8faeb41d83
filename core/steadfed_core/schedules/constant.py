"""No schedule."""

from typing import ClassVar, Literal, final

from steadfed_core.schedules.base import Schedule, When


@final
class Constant(Schedule):
    """The same rate in every round."""

    kind: Literal["constant"] = "constant"
    is_constant: ClassVar[bool] = True

    def factor(self, when: When) -> float:
        return 1.0
