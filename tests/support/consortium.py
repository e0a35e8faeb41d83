"""A standing hub and its sites as processes, which a test can kill and restart, and the commands that steer them."""

import copy
import json

import numpy as np
import yaml

from steadfed_server.hub.folder import HubFolder
from steadfed_server.hub.overview import overview, study_overview
from steadfed_worker.consent.desk import Desk
from support.commands import command
from support.hospitals import hospital, write_csv
from support.waiting import eventually

STUDY = {
    "rounds": 12,
    "data": {
        "kind": "table",
        "task": "classification",
        "target": "outcome",
        "classes": ["well", "=ill"],
        "columns": {"age": "number", "ward": ["north", "south", "a: b"]},
    },
    "model": {"backbone": {"kind": "mlp", "widths": [8]}, "head": "shared"},
    "method": {"kind": "momentum", "lr": 0.3},
}
ENDLESS = ("--set", "rounds=1000000")


class Consortium:
    """In the folder of `processes`: `hub/`, and for each site its table and its state."""

    def __init__(self, processes, *options):
        self._processes, self.folder = processes, processes.folder
        self.running, self._lines = {}, {}
        (self.folder / "study.yaml").write_text(yaml.safe_dump(STUDY, sort_keys=False))
        (self.folder / "auto.yaml").write_text("approve: auto\n")
        self._lines["hub"] = ("hub", "serve", "hub", "--host", "127.0.0.1", "--listen", "127.0.0.1:0", *options)
        self.address = self.start("hub").address

    def start(self, name):
        self.running[name] = self._processes.start(*self._lines[name], "--log", "json")
        return self.running[name]

    def crash(self, name):
        self.running[name].kill()
        return self.start(name)

    def moved_to(self, processes):
        """The same roles, started from a copy of the folder."""
        moved = copy.copy(self)
        moved._processes, moved.folder, moved.running = processes, processes.folder, {}
        for name in self.running:
            moved.start(name)
        return moved

    def close(self):
        self._processes.close()

    def command(self, *arguments, status=0):
        return command(self.folder, *arguments, status=status)

    def invite(self, name, *options):
        return self.command("hub", "invite", "hub", name, *options).strip()

    def state(self, name):
        return self.folder / f"state-{list(self._lines).index(name)}"

    def table(self, name):
        return self.folder / f"table-{list(self._lines).index(name)}.csv"

    def join(self, *names, by_hand=False, rows=None, options=()):
        """Once they are connected. `rows` is a folder with a table for each."""
        for name in names:
            self._lines[name] = ()
            write_csv(self.table(name), hospital(np.random.default_rng(len(self._lines)), 120))
            policy = () if by_hand else ("--policy", "auto.yaml")
            paths = (
                "--data",
                str(rows / f"{name}.csv") if rows else self.table(name).name,
                "--state",
                self.state(name).name,
            )
            self._lines[name] = ("join", self.invite(name), *paths, *policy, *options)
            self.start(name)
        for name in names:
            self.running[name].until(lambda name=name: self.status()["sites"][name]["connected"])
        return self

    def submit(self, study, *options, status=0):
        return self.command("hub", "submit", "hub", "study.yaml", "--name", study, *options, status=status)

    def decide(self, name, verb, study):
        eventually(lambda: study in Desk(self.state(name)).studies())
        self.command("site", verb, self.state(name), study)

    def status(self):
        return overview(HubFolder(self.folder / "hub"))

    def study(self, study):
        return study_overview(HubFolder(self.folder / "hub"), study)

    def until(self, study, condition):
        """The study's status, once it meets the condition."""
        return self.running["hub"].until(lambda: condition(now := self.study(study)) and now)

    def wait(self, study, status=0, seconds=240):
        return self.command("hub", "wait", "hub", study, "--timeout", seconds, status=status)

    def rounds(self, study):
        path = self.folder / "hub/studies" / study / "rounds.jsonl"
        return [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []

    def summary(self, study):
        return json.loads((self.folder / "hub/studies" / study / "summary.json").read_text())
