"""What holds for every registered variant."""

import importlib
import inspect
import pkgutil
import subprocess
import sys
from typing import get_args

import pytest

from steadfed_byzantine.strategy import ATTACKS
from steadfed_core.settings.variant import Family, Variant
from support.hospitals import write_csv

_CORE = "methods compressors optimizers schedules heads metrics problems.losses defences.rules defences.pre"
PACKAGES = [*(f"steadfed_core.{name}" for name in _CORE.split()), "steadfed_byzantine"]


def registered(package):
    if package == "steadfed_byzantine":
        return ATTACKS.members
    notes = [note for value in vars(importlib.import_module(package)).values() for note in get_args(value)]
    (family,) = [note for note in notes if isinstance(note, Family)]
    return family.members


@pytest.mark.parametrize("package", PACKAGES)
def test_every_variant_is_registered_final_complete_and_described(package):
    found = pkgutil.walk_packages(importlib.import_module(package).__path__, f"{package}.")
    classes = {each for module in found for each in vars(importlib.import_module(module.name)).values() if _named(each)}
    own = {each for each in classes if each.__module__.startswith(package)}
    assert own
    assert own == set(registered(package).values())
    for each in own:
        assert vars(each).get("__final__"), each
        assert not inspect.isabstract(each), each
        assert each.__doc__, each


def _named(value):
    return inspect.isclass(value) and issubclass(value, Variant) and get_args(value.model_fields["kind"].annotation)


def test_reading_settings_and_init_need_no_torch(tmp_path):
    write_csv(tmp_path / "t.csv", [["site", "a", "y"], *([f"s{i % 3}", i / 7, "ny"[i % 2]] for i in range(60))])
    script = """
import pathlib, sys
import steadfed.plugins
from steadfed._cli import app
from steadfed._run import load_setup
app("init t.csv --target y --client-column site --out e.yaml".split(), standalone_mode=False)
load_setup(pathlib.Path("e.yaml"), {"method.optimizer": "adam", "byzantine": [{"clients": 1, "attack": "rop"}]})
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True, cwd=tmp_path)
