"""Options that several commands share."""

from enum import StrEnum
from typing import Annotated

import typer


class DeviceName(StrEnum):
    auto = "auto"
    cpu = "cpu"
    cuda = "cuda"


class LogFormat(StrEnum):
    text = "text"
    json = "json"


Device = Annotated[DeviceName, typer.Option(help="Where to compute; auto takes a GPU if there is one.")]
Assignments = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Override a dotted key with a YAML value. Repeatable."),
]
Log = Annotated[LogFormat, typer.Option("--log", help="Sentences, or one JSON object a line.")]
Keepalive = Annotated[
    float, typer.Option(min=0.2, max=1e6, metavar="SECONDS", help="Between pings, and how long to wait for one.")
]
