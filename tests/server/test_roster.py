"""Sites that join or leave a run midway: on a live coordinator, and on resuming."""

import numpy as np
import pytest

from steadfed._launch.roles import read_federation
from steadfed_core.settings.base import SettingError
from steadfed_server.rounds.roster import with_members
from steadfed_server.store.run_folder import stored_federation
from steadfed_server.transport import serve
from support.driver import Driver, rows
from support.experiments import rounds, server_file, summary
from support.wire import RawClient, pull_to_one, site_tables, worker

OVER_ROSTER = {"cohort.size": 2, "defence": {"over": "roster", "full_f": 1, "aggregator": "median"}}


def test_cohorts_shrink_with_the_roster_but_f_does_not(tmp_path):
    settings = {"roster": {"near": list("abcd"), "far": list("xy")}, "cohort.groups": {"near": 3, "far": 2}}
    study = read_federation(server_file(tmp_path / "s.yaml", "", settings), {})
    fitted = with_members(study, ["z", "y", "b"])
    assert (fitted.roster, fitted.cohort.groups) == ({"near": ["b", "z"], "far": ["y"]}, {"near": 2, "far": 1})
    assert with_members(study, "abcd").cohort.groups == {"near": 3}
    assert with_members(study, reversed(study.names)) == study
    for too_few in ("ab", ""):
        with pytest.raises(SettingError):
            with_members(study, too_few)


@pytest.mark.parametrize("live", [True, False])
def test_over_the_roster_each_momentum_follows_its_name(tmp_path, live):
    driver = Driver(tmp_path, OVER_ROSTER)
    driver.round(first := 1 + rows(0))
    last = dict(zip("abcde", first, strict=True)) | {"f": np.zeros(4)}
    del last["a"], last["c"]
    if live:
        driver.coordinator.set_roster(list(last))
        driver.round()  # the open round, left unanswered, is made again
    for seed in range(1, 6):
        if not live or seed == 3:
            driver = Driver(tmp_path, OVER_ROSTER, "fedb")
        last |= dict(zip(driver.exchange.cohort, sent := 1 + rows(seed, 2), strict=True))
        assert not driver.round(sent)["failed"]
        np.testing.assert_allclose(driver.g, np.median(list(last.values()), axis=0), atol=1e-6)
    assert [record["round"] for record in rounds(driver.out)] == [1, 2, 3, 4, 5, 6]


@pytest.fixture
def change_roster(monkeypatch):
    """Calls `set_roster` on the running coordinator's loop, as a hub does. Returns its service."""
    made = []

    class Service(serve.Service):
        def __init__(self, *arguments, **options):
            super().__init__(*arguments, **options)
            made.append(self)

    def change(server, names):
        server.future.get_loop().call_soon_threadsafe(made[0].set_roster, names)
        server.until(lambda: sorted(made[0].connections.names) == sorted(names))
        return made[0]

    monkeypatch.setattr(serve, "Service", Service)
    return change


def test_a_live_run_goes_on_while_the_defence_holds_and_otherwise_pauses(tmp_path, roles, change_roster):
    server = roles.server(server_file(tmp_path / "s.yaml", "abcd", {"rounds": 8, "cohort.deadline": 600}))
    asked = []

    def until(last):
        return lambda task, x: asked.append(task.round) or (x - 1 if task.round <= last else None)

    for name in "ab":
        RawClient(server.address, name).join().serve(pull_to_one)
    RawClient(server.address, "c").join().serve(until(4))
    RawClient(server.address, "d").join().serve(until(2))
    server.until(lambda: asked.count(3) == 2)
    change_roster(server, "abc")
    server.until(lambda: 5 in asked)
    service = change_roster(server, "ab")
    assert "needs at least 3 replies" in server.event("paused")["message"]
    assert "with 2 on the roster" in service.status.snapshot()["paused"]
    assert "not on the roster" in RawClient(server.address, "d").refusal()[1]
    change_roster(server, "abe")
    RawClient(server.address, "e").join().serve(pull_to_one)
    server.wait()
    log = rounds(tmp_path / "run")
    assert ["".join(record["cohort"]) for record in log] == [*["abcd"] * 3, *["abc"] * 2, *["abe"] * 3]
    assert [record["missing"] for record in log] == [[], [], ["d"], [], ["c"], [], [], []]
    assert (summary(tmp_path / "run")["failed_rounds"], service.paused) == (0, None)
    assert stored_federation(tmp_path / "run").names == list("abe")


def test_a_resumed_run_gives_a_newcomer_the_scaling_and_the_compressed_model(tmp_path, roles):
    settings = {
        "schema": site_tables(tmp_path, "abcd") | {"standardize": True},
        "model": {"backbone": {"kind": "linear", "width": 8}, "head": "ridge"},
        "compression": {"kind": "randk", "ratio": 0.5, "shared_mask": True},
    }
    for names, length in (("abc", 4), ("dab", 9)):
        server = roles.server(server_file(tmp_path / "s.yaml", names, settings | {"rounds": length}), "--resume")
        for role in [*(worker(roles, server.address, name) for name in names), server]:
            role.wait()
    found, log = summary(tmp_path / "run"), rounds(tmp_path / "run")
    assert ["".join(record["cohort"]) for record in log] == ["abc"] * 4 + ["dab"] * 5
    assert not any(record["missing"] or record["rejected"] for record in log)
    assert found["metric"]["per_client"]["d"] < 0.05
    assert set(found["bytes"]["per_client"]) == set("abcd")
    too_few = server_file(tmp_path / "s.yaml", "ab", settings | {"rounds": 12})
    assert "needs at least 3 replies" in roles.server(too_few, "--resume").wait(2)
