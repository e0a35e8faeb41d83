"""The `steadfed` command. Commands import what they need when they run, so that help is quick."""

import io
import os
import signal
import sys
from types import FrameType
from typing import Annotated

import typer

from steadfed._cli import certs, doctor, evaluate, hub, join, plan, roles, site, stress, tables, train
from steadfed._version import VERSION
from steadfed_core.errors import InputError, RunError
from steadfed_runtime.memory import explaining_memory
from steadfed_runtime.tuning import tune_process

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
app.command()(tables.init)
app.command()(train.run)
app.command()(tables.report)
app.command()(tables.predict)
app.command()(evaluate.evaluate)
app.command()(tables.personalize)
app.command()(tables.export)
app.command()(stress.stress)
app.command()(plan.plan)
app.command()(doctor.doctor)
app.add_typer(hub.app, name="hub")
app.command()(join.join)
app.command()(roles.server)
app.command()(roles.worker)
app.command()(roles.adversary)
app.command()(train.split)
app.add_typer(certs.app, name="certs")
app.add_typer(site.app, name="site")


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"steadfed {VERSION}")
        raise typer.Exit


@app.callback()
def _about(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Federated learning that keeps working when some participants lie."""


def _terminate(_number: int, _frame: FrameType | None) -> None:
    raise RunError("stopped by a signal. Finished work is saved; continue with --resume.")


def main() -> None:
    tune_process()
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name that the terminal cannot show
    signal.signal(signal.SIGTERM, _terminate)
    signal.signal(signal.SIGINT, _terminate)
    try:
        with explaining_memory():
            app(prog_name="steadfed")
    except (InputError, RunError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
