"""Every command, flag, Python name, route, metric and log field of a release remains."""

import json

import pytest

from release import stored, surface


@pytest.fixture
def pinned(release):
    return json.loads((stored.HERE / release / "surface.json").read_text())


def test_commands_keep_their_arguments_flags_and_defaults(pinned):
    today = surface.commands()
    assert not surface.lost(pinned["commands"], today)
    for name, parameters in pinned["commands"].items():
        assert not surface.newly_required(parameters, today[name]), name


def test_python_names_keep_their_signatures(pinned):
    today = surface.python_names()
    assert not surface.lost(pinned["python"], today)
    for name, facts in pinned["python"].items():
        assert not surface.newly_required(facts.get("parameters", {}), today[name].get("parameters", {})), name


def test_running_roles_keep_their_routes_metrics_and_log_fields(pinned, root, today):
    assert not surface.lost(pinned["live"], surface.live(root, today))


def test_a_loss_is_noticed_and_an_addition_is_not():
    old = {"--seed": {"default": 0, "choices": ["a", "b"]}}
    assert surface.lost(old, {"--seed": {"default": 0, "choices": ["c", "b", "a"]}, "--new": {}}) == []
    assert surface.lost(old, {}) == ["/--seed is gone"]
    assert surface.lost(old, {"--seed": {"default": 1, "choices": ["a"]}}) == [
        "/--seed/default was 0, and is 1",
        "/--seed/choices lacks b",
    ]
