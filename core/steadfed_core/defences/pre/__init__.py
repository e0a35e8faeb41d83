"""Pre-aggregators, `defence.pre`: each maps the cohort's points to points that a rule finds easier."""

from typing import Annotated

from steadfed_core.defences.pre.arc import Arc
from steadfed_core.defences.pre.base import PreAggregator
from steadfed_core.defences.pre.bucketing import Bucketing
from steadfed_core.defences.pre.equalize import Equalize
from steadfed_core.defences.pre.nnm import Nnm
from steadfed_core.defences.pre.static_clip import StaticClip
from steadfed_core.settings.variant import Family

AnyPreAggregator = Annotated[PreAggregator, Family(PreAggregator, globals())]
