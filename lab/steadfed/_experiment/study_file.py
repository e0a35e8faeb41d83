"""The file that `hub submit` takes: the one from `hub draft` or `init`, or a coordinator's."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from steadfed._experiment.schemas import DEFAULT_TEST_FRACTION
from steadfed._experiment.settings import TableFiles
from steadfed._launch.roles import federation_in
from steadfed_core.columns.date import Date
from steadfed_core.errors import InputError
from steadfed_core.settings.base import Section, SettingError
from steadfed_core.settings.federation import Federation
from steadfed_runtime.documents import Document

_IN_THE_SCHEMA = ("task", "target", "classes", "columns", "notation", "target_min", "target_power", "standardize")
_DRAFT = "`steadfed hub draft` writes a file that has all that is needed"


class _Tables(Section):
    data: TableFiles


def read_study(path: Path, overrides: Mapping[str, Any], chosen: Sequence[str], enrolled: Sequence[str]) -> Federation:
    """The roster is the `chosen` sites, or else the file's, or else all that are `enrolled`."""
    document = Document.read(path)
    for key, value in overrides.items():
        document.override(key, value)
    values = document.values
    if chosen or "roster" not in values:
        if not (chosen or enrolled):
            raise InputError("no site has joined the hub yet. Invite some with `steadfed hub invite`.")
        values["roster"] = list(chosen or enrolled)
    if "data" in values and "schema" not in values:
        with document.locating():
            values["schema"] = _schema_of(document)
        for key in ("data", "controls", "batch_clients"):
            values.pop(key, None)
    return federation_in(document, path.parent)


def _schema_of(document: Document) -> dict[str, Any]:
    """Where the rows are, and whose they are, is each site's own business."""
    block = document.values["data"]
    if not isinstance(block, dict) or block.get("kind", "table") != "table":
        raise SettingError(
            "data.kind",
            "data.kind should be table: a hub reads no data, so no other kind can be submitted as it is.\n"
            "For other data, give a schema in place of the data block, as in a coordinator's file.",
        )
    whole = {"data": block | {"path": ".", "partition": "file", "test_path": None}}
    data = Document(document.name, whole, document.lines, document.overridden).validate(_Tables).data
    for key in ("columns", "classes") if data.task == "classification" else ("columns",):
        if getattr(data, key) is None:
            raise SettingError("data", f"data.{key} is missing, and a hub has no rows to find it in.\n{_DRAFT}.")
    for name, column in (data.columns or {}).items():
        if isinstance(column, Date) and column.lacks_range:
            raise SettingError(f"data.columns.{name}", f"data.columns.{name} is a date without a range.\n{_DRAFT}.")
    schema = {key: value for key, value in data.plain().items() if key in _IN_THE_SCHEMA}
    return schema | {"test_fraction": DEFAULT_TEST_FRACTION if data.test_fraction is None else data.test_fraction}
