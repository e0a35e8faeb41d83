"""A site with a policy, against a coordinator that lies to it over a real socket."""

import json
import sys

import numpy as np
import pytest

from steadfed_runtime.wire import federation_pb2 as pb
from steadfed_worker.consent.guard import most_replies
from steadfed_worker.consent.ledger import entries
from support.commands import command
from support.experiments import run_small
from support.hostile import SECRET, Hostile, clinic, plan
from support.tables import write
from support.waiting import eventually
from support.wire import worker

RAW = {"standardize": False}
AUTO = ("approve: auto", "targets: [ill]", "columns: [age, ward]")


@pytest.fixture
def hub():
    with Hostile() as hostile:
        yield hostile


@pytest.fixture
def start(tmp_path, roles, hub):
    """Starts the site `a` with a policy of these lines; with none, without the flag."""
    clinic(tmp_path / "a.csv")

    def started(*policy):
        return worker(roles, hub.address, "a", *(["--policy", write(tmp_path / "p.yaml", *policy)] if policy else []))

    return started


def site(folder, *arguments, status=0):
    return command(folder, "site", arguments[0], "a", *arguments[1:], status=status)


def state(folder):
    return json.loads(site(folder, "list", "--json"))["studies"].get("run", {})


def sent(folder):
    return [entry["what"] for entry in entries(folder / "a") if entry["what"] != "joined"]


@pytest.mark.parametrize(
    ("asked", "reason"),
    [
        (plan({"target": "hiv"}), "its target hiv is not among `targets`"),
        (plan({"columns": {"age": "number", "hiv": "number"}}), "it reads hiv"),
        (plan({"columns": {" ＨＩＶ": ["0", "1"]}}), "which `columns` does not list"),
        (plan({"notation": {"header": ["hiv", "ward", "age", "ill"]}}), "names the table's columns itself"),
        (plan({"columns": None, "shape": [3]}), "as arrays"),
        (plan(method={"kind": "momentum", "lr": 0.1, "batch_size": 1}), "from 1 row"),
        (plan(method={"kind": "marina", "lr": 0.1, "p": 1, "full_batch_size": 2}), "from 2 rows"),
        (plan(method={"kind": "planted:Method", "lr": 0.1}), "needs the code 'planted:Method'"),
        (plan(metrics=["planted:Metric"]), "needs the code 'planted:Metric'"),
        (plan(model={"backbone": "planted:model"}), "needs a custom backbone"),
    ],
)
def test_a_plan_outside_the_policy_gets_nothing(tmp_path, hub, start, monkeypatch, asked, reason):
    monkeypatch.syspath_prepend(write(tmp_path / "code" / "planted.py", "").parent)
    role = start(*AUTO)
    assert hub.greet(asked).hear() is None
    assert reason in role.wait(2)
    assert not list(entries(tmp_path / "a"))
    assert "planted" not in sys.modules
    assert reason in site(tmp_path, "approve", "run", status=2)


def test_a_target_that_changes_after_approval_waits_for_another(tmp_path, hub, start):
    role = start("approve: manual")
    session = hub.greet(plan())
    role.event("pending")
    assert "ill, predicted as a number" in site(tmp_path, "show", "run")
    site(tmp_path, "approve", "run")
    assert session.hear().HasField("ready")
    assert session.summary().reply.size
    session.hang_up()

    session = hub.greet(plan({"target": "hiv"}))
    eventually(lambda: state(tmp_path)["target"] == "hiv")
    assert state(tmp_path)["state"] == "pending"
    assert "is not what you read" in site(tmp_path, "approve", "run", status=2)
    assert "since you approved it: data.target" in site(tmp_path, "show", "run")
    site(tmp_path, "refuse", "run")
    assert session.summary() is None
    assert "refused" in role.wait(2)
    assert sent(tmp_path) == ["summary"]


def test_a_changed_plan_that_is_approved_is_the_one_that_runs(hub, start):
    start("approve: auto")
    session = hub.joined(plan(RAW))
    assert session.task(1).reply.size == 8
    session.hang_up()
    assert hub.joined(plan(RAW, compression={"kind": "topk", "ratio": 0.5})).task(1).reply.size == 6


@pytest.mark.parametrize(
    ("ask", "reason"),
    [
        (lambda session: session.task(4), "round 4, but 3 rounds were approved"),
        (lambda session: session.task(4, kind=pb.EVALUATE), "round 4"),
        (lambda session: session.summary(), "which the study does not have"),
        (lambda session: session.task(2, kind=pb.FULL), "which the study does not have"),
    ],
)
def test_a_task_that_was_not_approved_gets_nothing(tmp_path, hub, start, ask, reason):
    role = start(*AUTO)
    session = hub.joined(plan(RAW))
    assert session.task(3).reply.size == 8
    assert ask(session) is None
    assert reason in role.wait(2)
    assert sent(tmp_path) == ["update"]


@pytest.mark.parametrize("kind", [pb.MOMENTUM, pb.EVALUATE])
def test_repeating_a_round_with_other_models_runs_out_even_over_a_restart(hub, start, kind):
    role, most = start(*AUTO), most_replies(3)
    session = hub.joined(plan(RAW))
    assert all(session.task(1, [0, bias], kind) for bias in [*range(most), 0, 1])
    assert session.task(1, [0, most], kind) is None
    assert "different replies" in role.wait(2)
    start(*AUTO)
    assert hub.joined(plan(RAW)).task(1, [0, most], kind) is None


def test_a_withdrawal_ends_an_idle_site_and_outlasts_the_policy(tmp_path, hub, start):
    role = start(*AUTO)
    session = hub.joined(plan(RAW))
    assert session.task(1)
    assert "update: 1" in site(tmp_path, "withdraw", "run")
    assert "withdrawn" in role.wait(2)
    role = start(*AUTO)
    assert hub.greet(plan(RAW, seed=1)).hear() is None
    assert "withdrawn" in role.wait(2)


def test_a_reply_that_is_being_computed_at_a_withdrawal_does_not_leave(tmp_path, hub, start, monkeypatch):
    from steadfed_worker.consent.desk import Desk
    from steadfed_worker.learning.client import Client

    def work(client, task, work=Client.work):
        Desk(tmp_path / "a").decline("run", "withdrawn")
        return work(client, task)

    monkeypatch.setattr(Client, "work", work)
    start(*AUTO)
    assert hub.joined(plan(RAW)).task(1) is None
    assert sent(tmp_path) == []


def test_leaving_the_flag_out_later_frees_nothing(hub, start):
    role = start(*AUTO)
    hub.joined(plan())
    role.stop()
    role = start()
    assert hub.greet(plan({"target": "hiv"})).hear() is None
    assert "not among `targets`" in role.wait(2)


@pytest.mark.parametrize("ward", [[SECRET, "north"], {"kind": "category", "hashed": 4096}])
@pytest.mark.parametrize("least", [1, 5])
def test_a_level_of_one_row_changes_nothing_that_leaves(tmp_path, hub, start, ward, least):
    start("approve: auto", f"min_rows: {least}")
    summary = hub.joined(plan({"columns": {"ward": ward}, "test_fraction": 0})).summary()
    means = np.abs(np.frombuffer(summary.data, "<f8").reshape(2, -1)[0])
    assert np.isclose(means, 1 / 60).any() == (least == 1)
    assert (means > 0.3).any()


def test_a_split_cannot_single_a_row_out(tmp_path, hub, start):
    role = start(*AUTO)
    score = hub.joined(session_plan := plan(RAW | {"test_fraction": 0.01})).task(1, kind=pb.EVALUATE).reply.score
    assert score.train_loss
    assert not score.HasField("metric")
    role.stop()
    (tmp_path / "a").rename(tmp_path / "old")
    role = start(*AUTO)
    assert hub.greet(session_plan.model_copy(update={"data": plan({"test_fraction": 0.98}).data})).hear() is None
    assert "too few training rows" in role.wait(2)


def test_nothing_leaves_unless_it_is_on_record(tmp_path, hub, start):
    role = start()
    session = hub.joined(plan(RAW))
    assert session.task(1)
    with (ledger := tmp_path / "a" / "disclosures.jsonl").open("a") as file:
        file.write('{"cut sho')
    score = session.task(1, kind=pb.EVALUATE).reply.score
    joined, update, scores = entries(tmp_path / "a")
    assert (joined["target"], joined["columns"], joined["to"]) == ("ill", ["age"], hub.address)
    assert (update["round"], update["kind"], update["bytes"]) == (1, "momentum", 8)
    assert scores["scores"]["metric"] == score.metric
    ledger.unlink()
    ledger.mkdir()
    assert session.task(2) is None
    assert "cannot write" in role.wait(1)


def test_every_site_of_a_run_has_its_record(tmp_path):
    run_small(tmp_path / "run", {"rounds": 3, "evaluate_every": 3})
    folders = list((tmp_path / "run" / "sites").iterdir())
    assert len(folders) == 5
    for folder in folders:
        assert [entry["what"] for entry in entries(folder)] == ["joined", "summary", *["update"] * 3, "scores"]
