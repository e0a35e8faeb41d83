"""A site's finished model, with scikit-learn's conventions."""

import contextlib
import os
import tempfile
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from torch import Tensor, nn

from steadfed._python import given
from steadfed._python.rows import is_table, read_arrays, write_table
from steadfed._use.predict import with_head
from steadfed_core.errors import InputError, listing
from steadfed_core.settings.layout import Layout
from steadfed_core.settings.plugin import Plugin, PluginChoice
from steadfed_runtime.devices import choose_device
from steadfed_runtime.documents import Document
from steadfed_runtime.plugins import search_in
from steadfed_runtime.pretrained.files import located, names_pretrained
from steadfed_worker.data.loading import open_source
from steadfed_worker.data.rows import inputs
from steadfed_worker.inference.site_model import SiteModel


class _Estimator(BaseEstimator):  # type: ignore[misc]
    def __init__(self, model: SiteModel) -> None:
        self.model, schema = model, model.plan.data
        self.n_features_in_ = len(schema.columns) if schema.columns else int(np.prod(schema.input_shape))
        if schema.columns:
            self.feature_names_in_ = np.array(list(schema.columns), dtype=object)

    def __repr__(self, *_: object) -> str:
        return f"<steadfed {type(self).__name__.lower()} of {self.n_features_in_} inputs>"

    def _repr_mimebundle_(self, **_: object) -> dict[str, str]:
        return {"text/plain": repr(self)}

    def fit(self, *_: object) -> NoReturn:
        """scikit-learn takes nothing without this for an estimator."""
        raise InputError(
            "a loaded model is finished. Train with steadfed.fit, or wrap it in sklearn's FrozenEstimator."
        )

    def _scores(self, rows: Any) -> Tensor:
        schema = self.model.plan.data
        if schema.columns is None:
            rows = np.asarray(rows) if hasattr(rows, "iloc") or _is_nested_list(rows) else rows
            source = read_arrays(rows, "X", schema.input_shape, Layout(**schema.layout_keys()), with_labels=False)
            return self.model.scores(inputs(source, schema, self.model.plan.model)).cpu()
        with tempfile.TemporaryDirectory(prefix="steadfed-") as scratch:
            path = Path(scratch, "X.parquet")
            with given.renaming({str(path): "X"}):
                write_table(rows if is_table(rows) else _named(rows, list(schema.columns)), path)
                x = inputs(open_source(path, schema, None, with_labels=False), schema, self.model.plan.model)
        return self.model.scores(x).cpu()


class Classifier(ClassifierMixin, _Estimator):  # type: ignore[misc]
    """`classes_` is sorted. Labels that all read as numbers, or as truth values, are given as such."""

    def __init__(self, model: SiteModel) -> None:
        super().__init__(model)
        self._labels = _typed(list(model.plan.data.classes or ()))
        self.classes_ = np.sort(self._labels)

    def predict(self, X: Any) -> NDArray[Any]:
        """By the site's threshold or class weights, if it has any."""
        scores = self._scores(X)
        found: NDArray[Any] = self._labels[self.model.problem.predictions(scores, np.zeros(len(scores), int)).answers]
        return found

    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        """Under the squared loss, scores only estimate probabilities, so they are cut at 0 and rescaled."""
        scores = self.model.problem.estimates(self._scores(X).double()).numpy()[:, self._labels.argsort()]
        scores = scores.clip(min=np.finfo(np.float64).tiny)
        found: NDArray[np.float64] = scores / scores.sum(axis=1, keepdims=True)
        return found


class Regressor(RegressorMixin, _Estimator):  # type: ignore[misc]
    def predict(self, X: Any) -> NDArray[np.float64]:
        return self.model.problem.estimates(self._scores(X)).double().numpy().reshape(-1)


def load(
    site: str | os.PathLike[str], *, backbone: nn.Module | str | None = None, device: str = "cpu"
) -> Classifier | Regressor:
    """A site's model, with `predict`, `score`, and for classes `predict_proba` and `classes_`.

    Args:
        site: a worker's `--state`, or `sites/NAME` in a run's folder; or that folder, for the common model.
        backbone: the module that `fit` was given, a custom backbone's `package.module:name`, or the
            folder of a pretrained model that has moved.
        device: where to compute.

    Raises:
        InputError: there is no such model, or it needs its backbone.
    """
    folder = Path(site)
    plugin: Plugin | str | None = None
    search_in(Path())
    with contextlib.ExitStack() as stack:
        if isinstance(backbone, nn.Module):
            stack.enter_context(given.giving(plugin := given.BACKBONE, backbone, "the backbone"))
        elif isinstance(backbone, str) and names_pretrained(backbone):
            plugin = located(backbone, Path())
        elif backbone is not None:
            plugin = Document.of("backbone", {"plugin": backbone}).validate(PluginChoice).plugin
        model = with_head(SiteModel.load(folder, choose_device(device), plugin), folder)
    return Regressor(model) if model.plan.data.classes is None else Classifier(model)


def _is_nested_list(rows: object) -> bool:
    return isinstance(rows, list) and all(isinstance(row, list) for row in rows)


def _named(rows: Any, columns: list[str]) -> dict[str, list[Any]]:
    """Rows without names are in the order of `feature_names_in_`."""
    values = np.asarray(rows, dtype=object)
    if values.ndim != 2 or values.shape[1] != len(columns):
        raise InputError(f"X has the shape {values.shape}. Pass a data frame, or rows of {listing(columns)}.")
    return {
        name: [None if cell != cell else cell for cell in column]
        for name, column in zip(columns, values.T.tolist(), strict=True)
    }


def _typed(labels: list[str]) -> NDArray[Any]:
    if {label.lower() for label in labels} == {"true", "false"}:
        return np.array([label.lower() == "true" for label in labels])
    for kind in (int, float):
        with contextlib.suppress(ValueError):
            if all(label in (str(kind(label)), str(kind(label)).removesuffix(".0")) for label in labels):
                return np.array([kind(label) for label in labels])
    return np.array(labels, dtype=object)
