"""Outages cost time, and no round."""

import pytest

from steadfed import RunError
from steadfed._launch.processes import reserved_port
from steadfed_server.store import progress
from steadfed_worker.transport import connection
from support.experiments import rounds, server_file, summary, weights
from support.wire import RawClient, pull_to_one, site_tables, worker


def test_with_every_worker_gone_the_run_pauses_and_then_ends_as_if_unbroken(tmp_path, roles):
    server = roles.server(server_file(tmp_path / "s.yaml", "abc", {"rounds": 9, "cohort.deadline": 0.5}))

    def until_round_4(task, x):
        if task.round == 4:
            raise StopIteration
        return x - 1

    for name in "abc":
        RawClient(server.address, name).join().serve(until_round_4)
    server.until(lambda: any("round 4 has 0 of the 2" in each["message"] for each in server.events("paused")))
    assert server.events("paused")[-1]["absent"] == list("abc")
    assert len(rounds(tmp_path / "run")) == 3
    for name in "abc":
        RawClient(server.address, name).join().serve(pull_to_one)
    server.wait()
    assert server.events("resumed")
    assert (summary(tmp_path / "run")["rounds"], summary(tmp_path / "run")["failed_rounds"]) == (9, 0)
    (tmp_path / "run").rename(tmp_path / "broken")
    server = roles.server(server_file(tmp_path / "s.yaml", "abc", {"rounds": 9}))
    for name in "abc":
        RawClient(server.address, name).join().serve(pull_to_one)
    server.wait()
    assert (weights(tmp_path / "run")["head.weight"] == weights(tmp_path / "broken")["head.weight"]).all()


def test_a_silent_minority_can_fail_a_cohort_but_cannot_pause_the_run(tmp_path, roles):
    settings = {"rounds": 15, "cohort": {"size": 1, "deadline": 0.3}, "defence": {"aggregator": "mean"}}
    server = roles.server(server_file(tmp_path / "s.yaml", "abx", settings), "--wait", 0)
    for name in "ab":
        RawClient(server.address, name).join().serve(pull_to_one)
    server.wait()
    log = rounds(tmp_path / "run")
    assert [record["failed"] for record in log] == [record["cohort"] == ["x"] for record in log]


@pytest.mark.parametrize("saved", [False, True])
def test_workers_outlast_a_coordinator_that_dies_in_the_final_round(tmp_path, roles, monkeypatch, saved):
    """Each reminder stands for a minute of the outage."""
    monkeypatch.setattr(connection, "_REMINDER_SECONDS", 0)
    clock, save = iter(range(10**6)), progress.save
    monkeypatch.setattr(connection, "time", type("Clock", (), {"monotonic": lambda: 1 + 20.0 * next(clock)}))
    monkeypatch.setattr(connection, "_MAX_PAUSE_SECONDS", 0.05)

    def die_in_round_4(folder, done, **options):
        if done.round < 4 or saved:
            save(folder, done, **options)
        if done.round == 4:
            raise RunError("killed")

    file = server_file(tmp_path / "s.yaml", "abc", {"schema": site_tables(tmp_path, "abc")})
    with reserved_port() as address:
        monkeypatch.setattr(progress, "save", die_in_round_4)
        server = roles.server(file, listen=str(address))
        sites = [worker(roles, str(address), name) for name in "abc"]
        server.wait(1)
        sites[0].until(lambda: sum("has not heard" in each["message"] for each in server.events("waiting")) > 30)
        monkeypatch.setattr(progress, "save", save)
        for role in (roles.server(file, "--resume", listen=str(address)), *sites):
            role.wait()
    assert set(summary(tmp_path / "run")["metric"]["per_client"]) == set("abc")


def test_a_worker_that_heard_the_end_does_not_wait_for_ever_when_started_again(tmp_path, roles, monkeypatch):
    server = roles.server(server_file(tmp_path / "s.yaml", "a", {"schema": site_tables(tmp_path, "a"), "defence.f": 0}))
    worker(roles, server.address, "a").wait()
    server.wait()
    monkeypatch.setattr(connection, "_FINISHED_PATIENCE_SECONDS", 0.1)
    with reserved_port() as address:
        (again := worker(roles, str(address), "a")).wait()
    assert "has ended" in again.events("finished")[0]["message"]
