"""What a site measures on its test rows: `metrics`."""

import re
from typing import Annotated

from pydantic import BeforeValidator, TypeAdapter

from steadfed_core.metrics.accuracy import Accuracy
from steadfed_core.metrics.auroc import Auroc
from steadfed_core.metrics.average_precision import AveragePrecision
from steadfed_core.metrics.balanced_accuracy import BalancedAccuracy
from steadfed_core.metrics.base import Metric
from steadfed_core.metrics.brier import Brier
from steadfed_core.metrics.f1 import F1
from steadfed_core.metrics.log_loss import LogLoss
from steadfed_core.metrics.mae import Mae
from steadfed_core.metrics.mse import Mse
from steadfed_core.metrics.precision import Precision
from steadfed_core.metrics.r2 import R2
from steadfed_core.metrics.recall import Recall
from steadfed_core.metrics.rmse import Rmse
from steadfed_core.settings.variant import Family

_OTHER_NAMES = {
    **dict.fromkeys(("auc", "roc_auc", "auc_roc"), "auroc"),
    **dict.fromkeys(("ap", "auprc", "aupr", "pr_auc", "auc_pr"), "average_precision"),
    **dict.fromkeys(("logloss", "cross_entropy"), "log_loss"),
    **dict.fromkeys(("r²", "r^2", "r_squared"), "r2"),
    "sensitivity": "recall",
    "mean_squared_error": "mse",
    "root_mean_squared_error": "rmse",
    "mean_absolute_error": "mae",
}


def _respelt(given: object) -> object:
    """A built-in metric may be written in any case, and as scikit-learn names it: `ROC-AUC`, `f1_score`."""
    if not isinstance(given, str) or ":" in given:
        return given
    word = re.sub("[- ]", "_", given.lower()).removesuffix("_score_loss").removesuffix("_score")
    return _OTHER_NAMES.get(word, word)


AnyMetric = Annotated[Metric, Family(Metric, globals(), open_to_plugins=True), BeforeValidator(_respelt)]


def metric_of(written: object) -> Metric:
    """From its form in stored settings. A plug-in's is a stand-in, which can be shown but not measured."""
    metric: Metric = TypeAdapter(AnyMetric).validate_python(written)
    return metric
