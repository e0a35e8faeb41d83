"""The experiment file: the coordinator's settings, plus the data and the attackers."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, ValidationInfo, field_validator

from steadfed_byzantine.strategy import Strategy
from steadfed_core.errors import InputError
from steadfed_core.settings.base import BARE_KIND, BY_KIND, Count, Positive, Section, added
from steadfed_core.settings.federation import Training
from steadfed_core.settings.layout import Layout
from steadfed_core.settings.link import LinkProfile
from steadfed_core.settings.notation import Notation
from steadfed_core.settings.plugin import Plugin
from steadfed_core.settings.schema import Classes, Columns, Fraction, Power, TaskName
from steadfed_core.settings.variant import plugins_of
from steadfed_runtime.documents import Document, locate
from steadfed_runtime.plugins import search_in
from steadfed_runtime.pretrained.files import with_folder_located

Clients = Annotated[int, Field(ge=1, le=100_000)]


class ByColumn(Section):
    kind: Literal["column"] = "column"
    column: str
    min_rows: Count = 1
    clients: Clients | None = None


class ByFile(Section):
    kind: Literal["file"] = "file"


class Even(Section):
    kind: Literal["iid", "replicate"]
    clients: Clients


class Shards(Section):
    kind: Literal["shards"] = "shards"
    clients: Clients
    classes_per_client: Count = 2


class Dirichlet(Section):
    kind: Literal["dirichlet"] = "dirichlet"
    clients: Clients
    alpha: Positive = 1.0
    min_rows: Count = 2


Partition = Annotated[ByColumn | ByFile | Even | Shards | Dirichlet, BY_KIND, BARE_KIND]


class _Data(Section):
    partition: Partition
    test_fraction: Fraction | None = None
    standardize: bool = True


class Digits(_Data):
    kind: Literal["digits"] = "digits"
    task: Literal["classification"] = "classification"


class _Files(_Data):
    path: Path
    test_path: Path | None = None
    task: TaskName
    classes: Classes | None = Field(default=None, min_length=2)


class ArrayFiles(Layout, _Files):
    kind: Literal["arrays", "libsvm", "images", "leaf"]
    shape: list[Count] | None = Field(default=None, min_length=1)


class LoadedFiles(Layout, _Files, Plugin):
    shape: list[Count] | None = Field(default=None, min_length=1)


class TableFiles(_Files):
    kind: Literal["table"] = "table"
    target: str
    notation: Notation | None = added(None)
    target_min: float | None = added(None)
    target_power: Power = added(1.0)
    columns: Columns | None = Field(default=None, min_length=1)
    left_out: dict[str, str] | None = added(None)  # why `init` left each out, for the report

    @field_validator("left_out")
    @classmethod
    def _unless_put_back(cls, reasons: dict[str, str] | None, info: ValidationInfo) -> dict[str, str] | None:
        used = info.data.get("columns") or {}
        return {name: reason for name, reason in (reasons or {}).items() if name not in used} or None


Data = Annotated[Digits | ArrayFiles | TableFiles | LoadedFiles, BY_KIND, BARE_KIND]


class Attackers(Strategy):
    clients: int = Field(ge=0, le=100_000)
    group: str = "default"


class Links(LinkProfile):
    """Where entries overlap, the last one counts."""

    clients: Literal["all", "honest", "byzantine"] | list[str] = "all"


class Experiment(Training):
    data: Data
    controls: bool = False
    batch_clients: Count = added(1)  # how many clients of the inprocess transport compute together
    byzantine: list[Attackers] | None = None
    network: (
        Annotated[list[Links], BeforeValidator(lambda value: [value] if isinstance(value, dict) else value)] | None
    ) = None

    @property
    def plugins(self) -> list[Plugin]:
        loader = [self.data] if isinstance(self.data, Plugin) else []
        forgeries = [each for block in self.byzantine or [] for each in block.forgeries]
        return [*loader, *super().plugins, *plugins_of(forgeries)]


def read_experiment(
    source: Path | Mapping[str, Any], overrides: Mapping[str, Any], import_paths: Sequence[Path] = ()
) -> tuple[Experiment, Document]:
    """With absolute paths. Relative ones start at the file, or for a mapping at the working folder."""
    document = Document.read(source) if isinstance(source, Path) else Document.of("the experiment", source)
    if "roster" in document.values and "data" not in document.values:
        raise InputError(f"{document.name} has a roster, so it is a coordinator's file. Use `steadfed server`.")
    for key, value in overrides.items():
        document.override(key, value)
    experiment = document.validate(Experiment)
    data, base = experiment.data, source.parent if isinstance(source, Path) else Path()
    if experiment.plugins:
        search_in(*import_paths, base, Path())
        experiment = document.validate(Experiment, load_plugins=True)
    if not isinstance(data, Digits):
        paths = {"path": data.path, "test_path": data.test_path}
        absolute = {key: locate(base, path) for key, path in paths.items() if path is not None}
        experiment = experiment.model_copy(update={"data": data.model_copy(update=absolute)})
    if experiment.start_from is not None:
        experiment = experiment.model_copy(update={"start_from": locate(base, experiment.start_from)})
    return experiment.model_copy(update={"model": with_folder_located(experiment.model, base)}), document
