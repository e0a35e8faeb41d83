"""How the learning rate changes over a run: `method.schedule`."""

from typing import Annotated

from steadfed_core.schedules.base import Schedule
from steadfed_core.schedules.constant import Constant
from steadfed_core.schedules.cosine import Cosine
from steadfed_core.settings.variant import Family

AnySchedule = Annotated[Schedule, Family(Schedule, globals())]
