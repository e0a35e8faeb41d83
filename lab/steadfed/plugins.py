"""What a plug-in's method, compressor or metric is built from. The built-in ones subclass the same classes.

docs/extending.md has an example of each.
"""

from steadfed_core.chains import Transform
from steadfed_core.compressors.base import Codec, Compressor
from steadfed_core.methods.base import Method
from steadfed_core.methods.values import Objective, Point, RoundKind, State
from steadfed_core.metrics.base import Metric, Predictions

__all__ = [
    "Codec",
    "Compressor",
    "Method",
    "Metric",
    "Objective",
    "Point",
    "Predictions",
    "RoundKind",
    "State",
    "Transform",
]
