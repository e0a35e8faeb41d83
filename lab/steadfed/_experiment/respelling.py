"""Lets a run resume although its schema would be written in other words today."""

from dataclasses import replace
from pathlib import Path

from steadfed._experiment.setup import Setup
from steadfed_core.settings.federation import Federation
from steadfed_core.settings.schema import Schema
from steadfed_runtime import storage
from steadfed_server.store.run_folder import IDENTITY
from steadfed_worker.data import cells


def as_first_spelled(setup: Setup, folder: Path) -> Setup:
    """The rows are the same, but a later version may spell a label otherwise, or note how the tables are written."""
    stored = Federation.model_validate(storage.read_json(folder / IDENTITY)["settings"]).data
    schema = setup.federation.data.model_copy(
        update={"classes": stored.classes, "columns": stored.columns, "notation": stored.notation}
    )
    if _meanings(schema) != _meanings(setup.federation.data):
        return setup
    return replace(setup, federation=setup.federation.model_copy(update={"data": schema}))


def _meanings(schema: Schema) -> list[tuple[str, str]]:
    """What the classes and inputs stand for. float32 is all that a Parquet file's label may have had."""
    named = [("", name) for name in schema.class_of_label] + [(each.column, each.part) for each in schema.inputs]
    return [(column, text if (value := cells.number(text)) is None else f"{value:.6g}") for column, text in named]
