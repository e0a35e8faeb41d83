"""Options that several commands share."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from steadfed_runtime.cards import check_name

if TYPE_CHECKING:
    from steadfed_core.settings.plugin import Plugin
    from steadfed_worker.site import OwnCode


class Transport(StrEnum):
    grpc = "grpc"
    inprocess = "inprocess"
    docker = "docker"


class LogFormat(StrEnum):
    text = "text"
    json = "json"


Device = Annotated[
    str,
    typer.Option(
        metavar="<auto|cpu|cuda|cuda:N>", callback=check_name, help="Where to compute; auto takes a GPU if one works."
    ),
]
Processes = Annotated[int | None, typer.Option(min=1, help="Processes for the honest clients, and for the attackers.")]
Assignments = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Override a dotted key with a YAML value. Repeatable."),
]
Log = Annotated[LogFormat, typer.Option("--log", help="Sentences, or one JSON object a line.")]
Keepalive = Annotated[
    float, typer.Option(min=0.2, max=1e6, metavar="SECONDS", help="Between pings, and how long to wait for one.")
]


Backbone = Annotated[
    str | None,
    typer.Option(
        metavar="NAME",
        help="A pretrained model's name or folder; or custom code, as MODULE:NAME or {kind: ..., options: ...}.",
    ),
]
PretrainedName = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="The pretrained model for text or images: its name on the Hub, or its folder."),
]
Plugins = Annotated[
    list[str] | None,
    typer.Option(
        "--plugin", metavar="MODULE:CLASS", help="A method, compressor or metric that may run here. Repeatable."
    ),
]
Epsilon = Annotated[
    float | None, typer.Option(min=0.05, max=100, help="Row-level differential privacy, such as 3. Less hides more.")
]
SafetyNet = Annotated[
    bool, typer.Option("--safety-net", help="Keep the federated model only as far as it beats training alone.")
]
DataChanged = Annotated[
    bool, typer.Option("--data-changed", help="Go on although the rows differ from those that the site joined with.")
]
Loader = Annotated[str | None, typer.Option(metavar="MODULE:NAME", help="Your own function to read the data with.")]


def own_code(backbone: str | None, plugins: list[str] | None) -> "OwnCode":
    from steadfed_worker.site import OwnCode

    classes = (plugin(text, "--plugin") for text in plugins or [])
    return OwnCode(own_backbone(backbone), tuple(each.name for each in classes if each))


def own_backbone(text: str | None) -> "Plugin | str | None":
    from steadfed_runtime.pretrained.files import located, names_pretrained

    return located(text, Path()) if text is not None and names_pretrained(text) else plugin(text, "--backbone")


def plugin(text: str | None, flag: str) -> "Plugin | None":
    if text is None:
        return None
    from steadfed_core.settings.plugin import PluginChoice
    from steadfed_runtime.documents import Document, parse_yaml
    from steadfed_runtime.plugins import search_in

    search_in(Path())
    chosen = Document(flag, {"plugin": parse_yaml(text, flag)}).validate(PluginChoice).plugin
    chosen.load()
    return chosen
