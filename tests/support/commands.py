"""The steadfed command, run to its end in this process."""

import contextlib

from typer.testing import CliRunner

from steadfed import InputError, RunError
from steadfed._cli import app


def exit_status(error):
    """As the command's `main` gives it. Any other error is a bug."""
    if not isinstance(error, InputError | RunError):
        raise error
    return 2 if isinstance(error, InputError) else 1


def command(folder, *arguments, status=0):
    """What it printed when run in `folder`, and then its error."""
    with contextlib.chdir(folder):
        result = CliRunner().invoke(app, list(map(str, arguments)))
    if result.exception is None or isinstance(result.exception, SystemExit):
        found, output = result.exit_code, result.output
    else:
        found, output = exit_status(result.exception), f"{result.output}{result.exception}"
    assert found == status, output
    return output
