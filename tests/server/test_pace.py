"""Naming the slow, and not waiting for them."""

import threading
from types import SimpleNamespace

import pytest

from steadfed_server.transport import connections, pace
from support.experiments import rounds, server_file, summary
from support.wire import RawClient, pull_to_one


@pytest.fixture
def slow_among(monkeypatch):
    def slow(**seconds):
        """Each client's reply times, in order."""
        timer, clock = pace.Pace(), SimpleNamespace()
        monkeypatch.setattr(pace, "time", clock)
        for name, times in seconds.items():
            for took in times:
                clock.monotonic = lambda: 0
                timer.asked(name, timed=True)
                clock.monotonic = lambda took=took: took
                timer.answered(name)
        return timer.slow(list(seconds), 5)

    return slow


def test_only_a_habit_makes_a_client_slow_and_it_can_mend(slow_among):
    rest = {name: [1] * 10 for name in "abcd"}
    assert slow_among(**rest, x=[1, 59, 1, 59, 1, 59]) == {"x"}
    assert not slow_among(**rest, x=[59, 59, *[1] * 8])
    assert not slow_among(**rest, x=[4.9] * 10)
    assert not slow_among(**rest, x=[59] * 10 + [1] * 8)


def test_fast_attackers_cannot_make_the_honest_look_slow(slow_among):
    attackers = {name: [0.001] * 10 for name in "uvwxyz"}
    assert not slow_among(**attackers, **{name: [1 + index / 2] * 10 for index, name in enumerate("abcd")})
    assert slow_among(**attackers, a=[1] * 9, b=[1] * 9, c=[9] * 9, d=[99] * 9) == {"c", "d"}


def start(tmp_path, roles, settings, answer):
    server = roles.server(server_file(tmp_path / "s.yaml", "abcdx", {"evaluate_every": 1000} | settings))
    for name in "abcd":
        RawClient(server.address, name).join().serve(pull_to_one)
    RawClient(server.address, "x").join().serve(answer)
    return server


def test_rounds_go_on_without_the_slow_who_still_get_the_final_model(tmp_path, roles):
    at_the_end = threading.Event()

    def dawdle(task, x):
        at_the_end.wait(1 if task.round <= 3 else 100)
        return x - 1

    server = start(tmp_path, roles, {"rounds": 20, "cohort": {"slow_factor": 2, "deadline": 600}}, dawdle)
    server.until(lambda: len(server.events("round")) == 19)
    at_the_end.set()
    server.wait()
    log = rounds(tmp_path / "run")
    assert all(record["reply_seconds"]["x"] >= 1 and not record["missing"] for record in log[:3])
    assert all((record["slow"], record["missing"]) == (["x"], ["x"]) for record in log[3:19])
    assert server.event("slow")["clients"] == ["x"]
    assert "x" in summary(tmp_path / "run")["metric"]["per_client"]


def test_without_the_setting_the_slow_are_named_once_and_waited_for(tmp_path, roles, monkeypatch):
    monkeypatch.setattr(pace.Pace, "slow", lambda *_: {"x"})
    server = start(tmp_path, roles, {"rounds": 2 * connections.WINDOW + 1}, pull_to_one)
    server.wait()
    (named,) = server.events("slow")
    assert "set cohort.slow_factor" in named["message"]
    assert not any(record["missing"] for record in rounds(tmp_path / "run"))


def test_the_slow_are_waited_for_if_the_defence_needs_their_reply(tmp_path, roles, monkeypatch):
    monkeypatch.setattr(pace.Pace, "slow", lambda *_: {"x"})
    settings = {"rounds": 3, "defence.f": 2, "cohort.slow_factor": 2}
    start(tmp_path, roles, settings, lambda _, x: threading.Event().wait(0.2) or x).wait()
    assert not any(record["missing"] for record in rounds(tmp_path / "run"))
