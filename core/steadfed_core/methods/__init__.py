"""The federated algorithms: `method`. Each file holds both the site's and the coordinator's half of one."""

from typing import Annotated

from steadfed_core.methods.base import Method
from steadfed_core.methods.marina import Marina
from steadfed_core.methods.momentum import Momentum
from steadfed_core.settings.variant import Family

AnyMethod = Annotated[Method, Family(Method, globals(), open_to_plugins=True)]
