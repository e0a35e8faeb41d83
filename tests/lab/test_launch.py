"""Launchers: what each role is given, and how their ends are judged. tests/system has the rest."""

import io
import json
import signal
import tarfile
import threading
from pathlib import Path

import pytest

from steadfed import DivergedError, InputError, RunError
from steadfed._experiment.setup import Setup
from steadfed._launch import containers, image
from steadfed._launch.supervisor import Supervisor
from steadfed._run import load_setup
from steadfed_core.errors import CoordinatorStoppedError
from support.commands import command
from support.experiments import run_small, small

ATTACKED = {"byzantine": [{"clients": 1, "knowledge": "all", "attack": "alie"}]}


class Child:
    """Prints its lines and exits, but not before the child `after` has been heard to."""

    def __init__(self, status, *lines, after=None):
        self._status, self._lines, self._after = status, lines, after
        self.judged, self.ended = threading.Event(), threading.Event()

    def lines(self):
        if self._after is not None:
            self._after.judged.wait(30)
        return self._lines

    def status(self):
        self.judged.set()
        return self._status

    def end(self):
        self.ended.set()


def error(kind, message):
    return json.dumps({"event": "error", "level": "error", "type": kind.__name__, "message": message}).encode()


def supervise(server, worker):
    try:
        with Supervisor() as supervisor:
            supervisor.watch("server", server)
            supervisor.watch("worker", worker)
            supervisor.wait()
    finally:
        assert server.ended.is_set()
        assert worker.ended.is_set()


@pytest.mark.parametrize(
    ("kind", "message", "raised", "match"),
    [
        (CoordinatorStoppedError, "in any words", DivergedError, "the server's reason"),
        (RunError, "the coordinator stopped, it says", RunError, "it says"),
        (InputError, "a bad file", InputError, "a bad file"),
    ],
)
def test_the_first_error_counts_unless_it_only_follows_the_servers(kind, message, raised, match):
    worker = Child(1, error(kind, message))
    with pytest.raises(raised, match=match):
        supervise(Child(1, error(DivergedError, "the server's reason"), after=worker), worker)


@pytest.mark.parametrize(("status", "how"), [(-signal.SIGKILL, "was killed"), (3, "crashed with status 3")])
def test_a_crash_is_reported_with_the_childs_last_words(status, how):
    worker = Child(status, b"last words\n")
    with pytest.raises(RunError, match=f"the worker process {how}.*--resume.\nlast words"):
        supervise(Child(0, after=worker), worker)


def test_the_default_transport_gives_the_weights_of_one_process(tmp_path):
    """The quick tier's one launch of real roles."""
    apart, together = run_small(tmp_path / "a", ATTACKED, "grpc", processes=1), run_small(tmp_path / "b", ATTACKED)
    assert apart.summary["weights_sha256"] == together.summary["weights_sha256"]


def test_a_container_sees_only_its_own_rows_and_keys(tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    roles = containers._roles(load_setup(small(ATTACKED), {}), tmp_path / "run", scratch, "cpu", 2)
    rows = {role.host: len(list(role.private.rglob("*.npz"))) for role in roles}
    assert rows == {"coordinator": 0, "adversary-0": 1, "worker-0": 3, "worker-1": 2}
    for role in roles[1:]:
        assert set(role.private.rglob("*.npz")) == {site.data for site in role.job.sites}
        assert set(role.private.rglob("*key.pem")) == {site.certs / "key.pem" for site in role.job.sites}
        assert role.writable == [site.state for site in role.job.sites]
    assert "alie" not in (roles[0].private / "job.json").read_text()


def test_the_image_is_built_from_every_package():
    with tarfile.open(fileobj=io.BytesIO(image._context())) as archive:
        root, names = Path(__file__).parents[2], archive.getnames()
    sources = {path.relative_to(root).as_posix() for path in root.glob("[!.]*/steadfed*/**/*.py")}
    assert sources
    assert sources <= set(names)
    copied = next(line for line in (root / "deploy/Dockerfile").read_text().splitlines() if "/opt/steadfed/" in line)
    for folder in {source.partition("/")[0] for source in sources}:
        assert folder in copied.split()
        assert f"!{folder}" in (root / ".dockerignore").read_text().split()


@pytest.mark.parametrize("name", ["run", "stress"])
def test_docker_refuses_a_pretrained_model_before_any_folder_is_made(tmp_path, monkeypatch, name):
    monkeypatch.setattr(containers, "connect", io.BytesIO)  # something to close
    monkeypatch.setattr(containers, "build_image", lambda _: pytest.fail("it went on"))
    monkeypatch.setattr(Setup, "backbone", "lab/model")
    (tmp_path / "study.yaml").write_text(json.dumps(small(), default=str))
    said = command(tmp_path, name, "study.yaml", "--transport", "docker", "--out", "out", status=2)
    assert "hold no pretrained model" in said
    assert not (tmp_path / "out").exists()
