"""Which file a plug-in's name stands for, and what its options mean."""

import logging
import os
import sys
import time

import pytest

from steadfed_core.settings.plugin import Plugin, PluginChoice
from steadfed_runtime import plugins
from steadfed_runtime.documents import Document, parse_overrides, parse_yaml, to_yaml


@pytest.fixture(autouse=True)
def _fresh_search(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(plugins, "_search", plugins._Search())
    yield
    for name in [name for name in sys.modules if name.startswith("twin_")]:
        del sys.modules[name]


def write(file, text):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text)


def answer(name, *folders):
    plugins.search_in(*folders)
    return Plugin(name=f"{name}:build").call()


@pytest.mark.parametrize(
    ("name", "file", "package"),
    [
        ("twin_net", "twin_net.py", False),
        ("twin_nets.small", "twin_nets/small.py", True),
        ("twin_nets.small", "twin_nets/small.py", False),
    ],
)
def test_each_folder_gets_its_own_module_and_helpers(tmp_path, name, file, package):
    for folder in "ab":
        write(tmp_path / folder / file, f"from twin_sizes import SIZE\ndef build(): return {folder!r}, SIZE")
        write(tmp_path / folder / "twin_sizes.py", f"SIZE = {ord(folder)}")
        if package:
            write(tmp_path / folder / "twin_nets/__init__.py", "")
    assert [answer(name, tmp_path / folder) for folder in "aba"] == [("a", 97), ("b", 98), ("a", 97)]


def test_the_working_folder_may_be_on_the_path_already(tmp_path, monkeypatch):
    sys.path.insert(0, "")  # as in a notebook
    for folder in "ab":
        write(tmp_path / folder / "twin_net.py", f"def build(): return {folder!r}")
        monkeypatch.chdir(tmp_path / folder)
        assert answer("twin_net", tmp_path / folder) == folder


def test_a_module_is_kept_until_it_is_edited(tmp_path):
    file = tmp_path / "twin_net.py"
    write(file, "MADE = object()\ndef build(): return MADE")
    assert answer("twin_net", tmp_path) is answer("twin_net", tmp_path)
    write(file, "def build(): return 2")
    os.utime(file, ns=(time.time_ns(),) * 2)
    assert answer("twin_net", tmp_path) == 2


def test_a_file_that_an_installed_module_hides_is_named(tmp_path, caplog):
    for folder in ("installed", "beside"):
        write(tmp_path / folder / "twin_net.py", f"def build(): return {folder!r}")
    sys.path.insert(0, str(tmp_path / "installed"))
    assert answer("twin_net", tmp_path / "beside") == "installed"
    with caplog.at_level(logging.WARNING):
        plugins.warn_if_hidden(Plugin(name="twin_net:build"))
    assert f"hides {tmp_path / 'beside/twin_net.py'}" in caplog.text


def options(values):
    return Document("test", {"plugin": values}).validate(PluginChoice).plugin.options


TEXTS = ["007", "1e3", "true", "tRUE", "5", "-0.5", "+.5", "null", "no", "", "1_000"]


def test_text_options_stay_text_wherever_they_are_stored():
    wanted = {"texts": TEXTS, "deep": {"id": "12", "rate": 1e-5, "count": 12, "on": True, "none": None}}
    plugin = PluginChoice.model_validate({"plugin": {"kind": "a:b", "options": wanted}}).plugin
    for found in (
        plugin.options,
        Plugin.model_validate_json(plugin.model_dump_json()).options,
        options(parse_yaml(to_yaml(plugin.plain()), "test")),
    ):
        assert repr(found) == repr(wanted)


def test_only_unquoted_options_become_numbers():
    text = """{kind: "a:b", options: {a: 1e3, b: "1e3", c: 7, d: '7', e: true, f: "true", g: 007, h: [1, "1"]}}"""
    wanted = {"a": 1000.0, "b": "1e3", "c": 7, "d": "7", "e": True, "f": "true", "g": "007", "h": [1, "1"]}
    assert repr(options(parse_yaml(text, "test"))) == repr(wanted)
    assert options({"kind": "a:b", "options": parse_overrides(["n=7", "s='7'"])}) == {"n": 7, "s": "7"}
