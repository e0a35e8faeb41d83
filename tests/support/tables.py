"""Tables written for a test, and what an experiment or `predict` then makes of them."""

import numpy as np

from steadfed._experiment.settings import TableFiles
from steadfed._experiment.sites import load_sites
from steadfed_core.settings.schema import Schema
from steadfed_worker.data.loading import open_source
from steadfed_worker.data.rows import raw_values


def write(path, *lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    return path


def load(path, **keys):
    """The schema as a worker would get it, and each site's rows. The target is y."""
    data = {"path": path, "target": "y", "task": "classification", "partition": "file"} | keys
    schema, rows = load_sites(TableFiles.model_validate(data), b"")
    return Schema.model_validate(schema.plain()), rows


def numeric_schema(*names, **keys):
    return Schema(task="regression", target="y", columns=dict.fromkeys(names, "number"), **keys)


def to_predict(path, schema):
    """One value for each cell, with None where it is missing."""
    values = raw_values(open_source(path, schema, None, with_labels=False), schema)
    return np.where(np.isnan(values), None, values).tolist()
