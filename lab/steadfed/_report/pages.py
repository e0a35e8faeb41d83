"""Writes self-contained HTML pages from the package's templates."""

from pathlib import Path
from typing import Any

import jinja2

from steadfed._formats import format_rate
from steadfed_runtime import storage


def write_page(out: Path, template: str, **values: Any) -> None:
    """Every value is escaped. `template` is a path within this package, and extends `_report/page.html`."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("steadfed", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    page = environment.get_template(template).render(rate=format_rate, version=storage.FORMAT, **values)
    storage.write_file(out, page)
