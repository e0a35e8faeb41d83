"""What the coordinator does to the robust aggregate before it steps: `method.optimizer`."""

from typing import Annotated

from steadfed_core.optimizers.adam import Adam
from steadfed_core.optimizers.base import Optimizer
from steadfed_core.optimizers.sgd import Sgd
from steadfed_core.settings.variant import Family

AnyOptimizer = Annotated[Optimizer, Family(Optimizer, globals())]
