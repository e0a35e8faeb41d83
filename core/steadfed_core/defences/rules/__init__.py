"""Aggregation rules, `defence.aggregator`: each maps the cohort's points to one vector."""

from typing import Annotated

from steadfed_core.defences.rules.base import Rule
from steadfed_core.defences.rules.bulyan import Bulyan
from steadfed_core.defences.rules.caf import Caf
from steadfed_core.defences.rules.centered_clip import CenteredClip
from steadfed_core.defences.rules.custom import PluginRule
from steadfed_core.defences.rules.geometric_median import GeometricMedian
from steadfed_core.defences.rules.krum import Krum
from steadfed_core.defences.rules.mda import Mda
from steadfed_core.defences.rules.mean import Mean
from steadfed_core.defences.rules.mean_around_median import MeanAroundMedian
from steadfed_core.defences.rules.median import Median
from steadfed_core.defences.rules.smea import Smea
from steadfed_core.defences.rules.trimmed_mean import TrimmedMean
from steadfed_core.settings.variant import Family

AnyRule = Annotated[Rule, Family(Rule, globals())]
