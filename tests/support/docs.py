"""The manual's commands, so that tests run what users read."""

import re
import sys
from pathlib import Path

DOCS = Path(__file__).parents[2] / "docs"
WITH_STEADFED = f'export PATH="{Path(sys.executable).parent}:$PATH"\n'


def blocks(page):
    """Each shell block that begins with a `# on …` comment, as (place, commands)."""
    return re.findall(r"```sh\n# on ([^\n]+)\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)


def script_of(page, place):
    return WITH_STEADFED + "".join(commands for where, commands in blocks(page) if place in where)
