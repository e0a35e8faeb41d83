"""A site's verdict on new labelled rows."""

from pathlib import Path

from steadfed._use.predict import with_head
from steadfed_core.metrics import Metric
from steadfed_core.settings.plugin import Plugin
from steadfed_runtime import events
from steadfed_worker.data.loading import open_source
from steadfed_worker.data.rows import encode
from steadfed_worker.data.splitting import marks_of
from steadfed_worker.diagnostics.judging import judge
from steadfed_worker.diagnostics.verdict import Verdict
from steadfed_worker.inference.site_model import SiteModel
from steadfed_worker.learning.row_record import count_trained


def evaluate(model: SiteModel, alone: SiteModel | None, folder: Path, data: Path, loader: Plugin | None) -> Verdict:
    """On all rows of `data`. An older folder has no model trained `alone`, nor its training rows' constant answer."""
    model, schema = with_head(model, folder), model.plan.data
    rows = encode(open_source(data, schema, loader), schema, model.plan.model)
    if 2 * (known := count_trained(folder, marks_of(rows))) > len(rows):
        events.warn("note", f"{known:,} of these {len(rows):,} rows trained the model, so its scores flatter it")
    if (labels := alone.blend.alone.like_labels() if alone and alone.blend else None) is None:
        events.warn("note", f"{folder} has no model trained alone, and the constant answer is the best for these rows")
    return judge(metrics_of(model), rows, labels, model, None, alone)


def metrics_of(model: SiteModel) -> list[Metric]:
    """The run's, without plug-ins: a model's file does not choose what code runs."""
    return [metric for metric in model.plan.measured if metric.plugin is None] or [model.problem.default_metric]
