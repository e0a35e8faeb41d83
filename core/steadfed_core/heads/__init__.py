"""The last layer, from features to scores, and how much of it is a site's own: `model.head`."""

from typing import Annotated

from steadfed_core.heads.base import Head
from steadfed_core.heads.ridge import RidgeHead
from steadfed_core.heads.sgd import SgdHead
from steadfed_core.heads.shared import SharedHead
from steadfed_core.heads.shrink import ShrinkHead
from steadfed_core.settings.variant import Family

AnyHead = Annotated[Head, Family(Head, globals())]
