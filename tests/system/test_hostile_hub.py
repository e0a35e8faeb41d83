"""`steadfed join`, as a process, against a hub that lies to it."""

import json

import pytest

from steadfed_runtime.authority import Authority
from steadfed_worker.consent.ledger import entries
from support.commands import command
from support.hostile import SECRET, clinic, plan
from support.hostile_hub import HostileHub
from support.tables import write

LIMITS = ("targets: [ill]", "columns: [age, ward]")


@pytest.fixture
def hub(tmp_path):
    with HostileHub(tmp_path / "hub") as hostile:
        yield hostile


@pytest.fixture
def join(tmp_path, processes, hub):
    def joined(*policy):
        options = ["--policy", write(tmp_path / "policy.yaml", *policy)] if policy else []
        data = clinic(tmp_path / "a.csv")
        site = processes.start("join", hub.token("a"), "--data", data, "--state", "state", "--log", "json", *options)
        site.event("connected")
        return site

    return joined


def reason_for(stance, site, decision):
    site.until(lambda: decision().stance == stance)
    return decision().reason


def sent(folder, study):
    return [entry["what"] for entry in entries(folder / "state/studies" / study) if entry["what"] != "joined"]


def test_a_target_that_is_changed_after_approval_gets_nothing(tmp_path, hub, join):
    site, changed = join(), plan({"target": "hiv"})
    decision = hub.offer("s", plan())
    reason_for("pending", site, decision)
    assert hub.sessions == 0
    assert "ill, predicted as a number" in command(tmp_path, "site", "show", "state", "s")
    command(tmp_path, "site", "approve", "state", "s")

    # In secret: the offer stands, and the session has another plan.
    assert hub.greet(changed).hear() is None
    assert "another plan than the one that was approved" in reason_for("failed", site, decision)
    assert sent(tmp_path, "s") == []

    # The approved plan does get an answer. Then openly, in the middle of training.
    session = hub.joined(plan())
    assert session.summary().reply.size
    reason_for("pending", site, hub.offer("s", changed))
    assert session.task(1) is None
    assert "is not what you read" in command(tmp_path, "site", "approve", "state", "s", status=2)
    assert "since you approved it: data.target" in command(tmp_path, "site", "show", "state", "s")
    assert (hub.sessions, sent(tmp_path, "s")) == (2, ["summary"])


def test_a_column_outside_the_policy_is_neither_read_nor_named(tmp_path, hub, join):
    site = join("approve: auto", *LIMITS)
    assert hub.ask(target="hiv") == {"refusal": "its policy does not allow that target"}
    description = hub.ask(target="ill")["description"]
    assert list(description["columns"]) == ["age", "ward"]
    assert not any(word in raw.lower() for word in (b"hiv", SECRET.lower().encode()) for raw in hub.heard[1:])
    assert [entry["description"] for entry in entries(tmp_path / "state") if "description" in entry] == [description]
    assert "described 1 time;" in command(tmp_path, "site", "list", "state")

    nosy = plan({"columns": {"age": "number", "hiv": "number"}})
    assert "it reads hiv" in reason_for("refused", site, hub.offer("column", nosy))
    assert "its target hiv" in reason_for("refused", site, hub.offer("target", plan({"target": "hiv"})))
    assert hub.sessions == 0
    decision = hub.offer("bait", plan())
    assert hub.greet(nosy).hear() is None
    reason_for("failed", site, decision)
    assert not list((tmp_path / "state").glob("studies/*/*"))


def test_code_and_paths_that_the_hub_names_are_not_touched(tmp_path, hub, join):
    write(tmp_path / "planted.py", "open('imported', 'w')")
    site = join("approve: auto")
    for study, (asked, reason) in enumerate(
        [
            (plan(method={"kind": "planted:Method", "lr": 0.1}), "needs the code 'planted:Method'"),
            (plan(metrics=["planted:Metric"]), "needs the code 'planted:Metric'"),
            (plan(model={"backbone": "planted:model"}), "needs a custom backbone"),
            (json.dumps({"plan": plan().plain() | {"loader": "planted:rows"}}).encode(), "not one that this release"),
        ]
    ):
        assert reason in reason_for("refused", site, hub.offer(str(study), asked))
    assert "name is not valid" in reason_for("refused", site, hub.offer("../../../escaped", plan()))
    assert hub.sessions == 0
    decision = hub.offer("bait", plan())
    assert hub.greet(plan(method={"kind": "planted:Method", "lr": 0.1})).hear() is None
    reason_for("failed", site, decision)
    assert not [*tmp_path.rglob("imported"), *tmp_path.parent.glob("escaped*"), *tmp_path.rglob("escaped*")]


def test_a_renewal_that_is_not_the_site_s_is_not_kept(tmp_path, hub, join):
    site = join()
    (path,) = (tmp_path / "state").glob("certs/*/cert.pem")
    before = path.read_bytes()
    hub.renew(Authority.create(tmp_path / "other", []).certificate)
    assert "not for this site's name and key" in site.event("waiting")["message"]
    assert path.read_bytes() == before
