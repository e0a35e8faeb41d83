"""Reads data files as an experiment does, and then again as a worker or `predict` does."""

from steadfed._run import load_setup
from steadfed_worker.data.loading import open_source
from support.experiments import small


def load(path, kind, **keys):
    data = {"kind": kind, "path": str(path), "task": "classification"}
    data |= {"partition": {"kind": "replicate", "clients": 1}} | keys
    return load_setup(small({"data": data, "defence.f": 0}), {})


def rows_of(setup):
    return setup.rows[setup.honest[0]]


def read_later(setup, path, loader=None):
    """Under the schema as it travels: through JSON."""
    schema = type(setup.federation.data).model_validate(setup.federation.data.plain())
    return open_source(path, schema, loader, with_labels=False).x
