"""The example notebook, in a real kernel, whose event loop is already running."""

import os
import sys
from pathlib import Path

import pytest

NOTEBOOK = Path(__file__).parents[2] / "experiments" / "notebook.ipynb"


def test_the_notebook_trains_predicts_and_shows_its_pages(tmp_path, monkeypatch):
    nbclient, nbformat = pytest.importorskip("nbclient"), pytest.importorskip("nbformat")
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    notebook = nbformat.read(NOTEBOOK, 4)
    nbclient.execute(notebook, cwd=str(tmp_path), timeout=500, startup_timeout=300)
    _, trained, scored, stressed = (cell.outputs for cell in notebook.cells if cell.cell_type == "code")
    assert "round 28/40" in str(trained[:-1])
    assert float(scored[-1].data["text/plain"]) > 0.9
    for outputs, words in ((trained, "geneva"), (stressed, "ipm")):
        assert outputs[-1].data["text/html"].startswith("<iframe")
        assert words in outputs[-1].data["text/html"]
