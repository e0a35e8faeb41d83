"""Describes what programs can depend on. A later description must contain all of an earlier one.

As a script, it prints the commands and the Python names of whichever steadfed it imports.
"""

import csv
import enum
import inspect
import json
import socket
from pathlib import Path
from typing import get_args, get_type_hints
from urllib.request import ProxyHandler, build_opener

import grpc
import typer.main
from grpc_health.v1 import health_pb2, health_pb2_grpc
from prometheus_client.parser import text_string_to_metric_families

from release.stored import SITES, start_apart

ROUTES = ["/", "/page.js", "/status.json", "/metrics", "/healthz"]


def lost(old, new, path=""):
    """What `new` lacks or has changed of `old`. Mappings may gain keys, and lists items."""
    if isinstance(old, dict) and isinstance(new, dict):
        return [
            loss
            for key, value in old.items()
            for loss in (lost(value, new[key], f"{path}/{key}") if key in new else [f"{path}/{key} is gone"])
        ]
    if isinstance(old, list) and isinstance(new, list):
        return [f"{path} lacks {item}" for item in old if item not in new]
    return [] if old == new else [f"{path} was {old}, and is {new}"]


def newly_required(old, new):
    """Of two sets of parameters, those that an old caller does not pass, but now must."""
    return [name for name, facts in new.items() if name not in old and "default" not in facts]


def commands():
    from steadfed._cli import app

    return dict(_commands("steadfed", typer.main.get_command(app)))


def _commands(name, command):
    arguments = [each for each in command.params if each.param_type_name == "argument"]
    named = {f"argument {place}": each for place, each in enumerate(arguments, 1)}
    named |= {flag: each for each in command.params if each not in arguments for flag in each.opts}
    hints = get_type_hints(command.callback) if command.callback else {}
    yield name, {key: _parameter(each, hints[each.name]) for key, each in named.items()}
    for word, below in getattr(command, "commands", {}).items():
        yield from _commands(f"{name} {word}", below)


def _parameter(parameter, hint):
    """What it allows. Only what a caller may rely on is stated, so that a rule can be relaxed."""
    facts = {"takes a value": not getattr(parameter, "is_flag", False)}
    if not parameter.required:
        default = parameter.default
        facts["default"] = default.value if isinstance(default, enum.Enum) else default
    if parameter.multiple or parameter.nargs == -1:
        facts["repeats"] = True
    for each in (hint, *get_args(hint)):
        if isinstance(each, enum.EnumType):
            facts["choices"] = [choice.value for choice in each]
    if "|" in (parameter.metavar or ""):
        facts.setdefault("choices", parameter.metavar.strip("<>").split("|"))
    return facts


def python_names():
    import steadfed

    return {name: _python_name(getattr(steadfed, name)) for name in steadfed.__all__}


def _python_name(value):
    if isinstance(value, type) and issubclass(value, BaseException):
        return {"caught as": [base.__name__ for base in value.__mro__]}
    parameters = {}
    for place, each in enumerate(inspect.signature(value).parameters.values()):
        if each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            parameters[each.kind.description] = {"default": "none"}
            continue
        parameters[each.name] = {"by name": each.kind is not each.POSITIONAL_ONLY}
        if each.kind is not each.KEYWORD_ONLY:
            parameters[each.name]["place"] = place
        if each.default is not each.empty:
            parameters[each.name]["default"] = repr(each.default)
    return {"parameters": parameters}


def keys(*values):
    """The nested keys that any of these JSON values has. Those of a list are its items'."""
    items = [item for value in values for item in (value if isinstance(value, list) else [value])]
    mappings = [item for item in items if isinstance(item, dict)]
    names = sorted({name for mapping in mappings for name in mapping})
    return {name: keys(*(mapping[name] for mapping in mappings if name in mapping)) for name in names}


def file_keys(folder):
    """The files of a run or a stress test, each with its keys or columns."""
    readers = {
        ".json": lambda text: keys(json.loads(text)),
        ".jsonl": lambda text: keys(*map(json.loads, text.splitlines())),
        ".csv": lambda text: dict.fromkeys(next(csv.reader(text.splitlines()))),
    }
    return {
        path.name: readers[path.suffix](path.read_text("utf-8-sig")) if path.suffix in readers else {}
        for path in sorted(folder.iterdir())
    }


def live(root, launcher):
    """What a running coordinator and a worker answer over HTTP and gRPC, and what they log."""
    endless = ["--set", "rounds=1000000", "--set", "evaluate_every=1", "--status", "127.0.0.1:0"]
    server, workers = start_apart(root, Path("apart/momentum/live"), launcher, launcher, *endless)
    try:
        url = server.event("status")["url"].rstrip("/")
        server.event("evaluation", round=2)  # by which time the first is on the page
        answers = {route: _get(url + route) for route in ROUTES}
        events = server.events()
        health = _grpc_health(root / "bundles" / SITES[0], server.event("listening")["address"])
    finally:
        for command in (server, *workers):
            command.kill()
    families = text_string_to_metric_families(answers["/metrics"][1])
    return {
        "routes": {route: kind for route, (kind, _) in answers.items()},
        "worker's routes": {"/healthz": _worker_health(root, launcher)},
        "status.json": keys(json.loads(answers["/status.json"][1])),
        "metrics": {
            each.name: {"type": family.type, "labels": sorted(each.labels)}
            for family in families
            for each in family.samples
        },
        "gRPC health": health,
        "log": {
            name: keys(*(entry for entry in events if entry["event"] == name))
            for name in ("status", "listening", "started", "round", "evaluation")
        },
    }


def _get(url):
    with build_opener(ProxyHandler({})).open(url, timeout=10) as answer:
        return answer.headers.get_content_type(), answer.read().decode()


def _grpc_health(bundle, address):
    files = [(bundle / name).read_bytes() for name in ("ca.pem", "key.pem", "cert.pem")]
    with grpc.secure_channel(address, grpc.ssl_channel_credentials(*files), [("grpc.enable_http_proxy", 0)]) as channel:
        check = health_pb2_grpc.HealthStub(channel).Check
        return {
            service: check(health_pb2.HealthCheckRequest(service=service), timeout=10).status
            for service in ("", "steadfed.Federation")
        }


def _worker_health(root, launcher):
    """The worker dials a port that is held here and never answers."""
    with socket.create_server(("127.0.0.1", 0)) as mute:
        with socket.create_server(("127.0.0.1", 0)) as free:
            status = f"127.0.0.1:{free.getsockname()[1]}"
        rows = ["--data", f"tables/{SITES[0]}.csv", "--state", "apart/momentum/live/alone", "--device", "cpu"]
        worker = launcher.start(
            root, "worker", "--server", f"127.0.0.1:{mute.getsockname()[1]}", "--status", status, *rows
        )
        try:
            mute.settimeout(30)
            with mute.accept()[0]:
                return _get(f"http://{status}/healthz")[0]
        finally:
            worker.kill()


if __name__ == "__main__":
    print(json.dumps({"commands": commands(), "python": python_names()}))
