"""Writes self-contained HTML pages from the packages' templates."""

from importlib import resources
from pathlib import Path
from typing import Any

import jinja2

from steadfed_runtime import storage


def _source(template: str) -> str:
    package, _, path = template.partition("/")
    return resources.files(package).joinpath(path).read_text("utf-8")


_TEMPLATES = jinja2.Environment(
    loader=jinja2.FunctionLoader(_source), autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True
)


def render(template: str, **values: Any) -> str:
    """Every value is escaped. `template` is PACKAGE/PATH, and extends `steadfed_runtime/pages/page.html`."""
    return _TEMPLATES.get_template(template).render(version=storage.FORMAT, **values)


def write_page(out: Path, template: str, **values: Any) -> None:
    storage.write_file(out, render(template, **values))
