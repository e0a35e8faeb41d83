"""What training minimises: `model.loss`."""

from typing import Annotated

from steadfed_core.problems.losses.base import Loss
from steadfed_core.problems.losses.cross_entropy import CrossEntropy
from steadfed_core.problems.losses.logistic import Logistic
from steadfed_core.problems.losses.squared import Squared
from steadfed_core.settings.variant import Family

AnyLoss = Annotated[Loss, Family(Loss, globals())]
