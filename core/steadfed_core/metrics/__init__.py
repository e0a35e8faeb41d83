"""What a site measures on its test rows: `metrics`."""

from typing import Annotated

from pydantic import TypeAdapter

from steadfed_core.metrics.accuracy import Accuracy
from steadfed_core.metrics.auroc import Auroc
from steadfed_core.metrics.base import Metric
from steadfed_core.metrics.mse import Mse
from steadfed_core.settings.variant import Family

AnyMetric = Annotated[Metric, Family(Metric, globals(), open_to_plugins=True)]


def metric_of(written: object) -> Metric:
    """From its form in stored settings. A plug-in's is a stand-in, which can be shown but not measured."""
    metric: Metric = TypeAdapter(AnyMetric).validate_python(written)
    return metric
