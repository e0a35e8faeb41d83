"""The policy file, the site's decisions, and the request that they are made on."""

import json

import pytest

from steadfed import InputError
from steadfed_core.errors import ProtocolError
from steadfed_core.settings.offer import Offer
from steadfed_worker.consent.desk import Desk
from steadfed_worker.consent.policy import Policy
from support.commands import command
from support.hostile import plan
from support.tables import write


def policy(folder, *lines):
    return Policy.read(write(folder / "p.yaml", *lines))


def offer(asked=None, rounds=10, members="ab"):
    return Offer(plan=asked or plan(), rounds=rounds, members=list(members)).model_dump_json().encode()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("colums: [age]", "line 1: unknown key colums. Did you mean columns"),
        ("approve: yes", "should be 'manual' or 'auto'"),
        ("approve:", "should be 'manual' or 'auto'"),
        ("columns:", "could mean all or nothing"),
        ("targets: null", "could mean all or nothing"),
        ("max_epsilon: ~", "could mean all or nothing"),
        ("columns: all", "leave the key out"),
        ("columns: age, sex", "write a list"),
        ("columns: [age]\ncolumns: [hiv]", "set twice"),
        ("columns:\n  - age\n  targets: [ill]", "not valid YAML"),
        ("columns: {age: yes}", "valid list"),
        ("approve: auto\n---\ncolumns: [age]", "not valid YAML"),
        ("min_rows: 0", "greater than or equal to 1"),
        ("min_rows: 1.000", "whole number"),
        ("min_rows: 2.5", "whole number"),
        ("max_epsilon: .inf", "should be a number"),
        ("max_epsilon: inf", "finite"),
        ("max_epsilon: 0,5", "should be a number"),
        ("models: [mpl]", "Did you mean mlp"),
        ("# columns: [age]", "approve: manual"),
    ],
)
def test_a_slip_in_the_policy_is_an_error(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        policy(tmp_path, text)


@pytest.mark.parametrize(
    ("text", "asked", "objection"),
    [
        ("columns: [Age, ILL]", plan(), None),
        ("columns: [age]", plan(), "its target ill is not among `columns`"),
        ("columns: []\ntargets: ill", plan(), "it reads age"),
        ("columns: [hiv]\ntargets: [ill, age]", plan(), "it reads age"),
        ("models: [mlp]", plan(), "its model, identity, is not among `models`"),
        ("models: [mlp]", plan(model={"backbone": "mlp"}), None),
        ("min_rows: 5", plan(privacy={"epsilon": 99, "steps": 1, "scores": 1}), "too weak for `min_rows`"),
        ("max_epsilon: 1000", plan(privacy={"epsilon": 99, "steps": 1, "scores": 1}), None),
        ("max_epsilon: 3", plan(), "it has no differential privacy"),
    ],
)
def test_what_a_policy_rules_out(tmp_path, text, asked, objection):
    found = list(policy(tmp_path, text).objections(asked))
    assert [objection in each for each in found] == [True] * (objection is not None)


def test_max_epsilon_is_the_most_that_a_study_may_ask(tmp_path):
    desk = Desk.open(tmp_path, write(tmp_path / "p.yaml", "approve: auto", "max_epsilon: 3"))
    for name, epsilon, state in (("at", 3, "approved"), ("above", 3.1, "refused")):
        assert (
            desk.receive(name, offer(plan(privacy={"epsilon": epsilon, "steps": 10, "scores": 1})), "hub").state
            == state
        )
    shown = " ".join(command(tmp_path, "site", "show", ".", "above").split())
    assert "epsilon 3.1 and delta 1e-05" in shown
    assert "its epsilon, 3.1, is above `max_epsilon`" in shown


@pytest.mark.parametrize(
    ("later", "state"),
    [
        (offer(plan(deadline=5, threads=2)), "approved"),
        (offer(rounds=9, members="a"), "approved"),
        (offer(rounds=11), "pending"),
        (offer(rounds=None), "pending"),
        (offer(members="abc"), "pending"),
        (offer(plan(run_id="another")), "pending"),
        (offer(plan({"test_fraction": 0.5})), "pending"),
        (offer(plan({"columns": {"age": ["63"]}})), "pending"),
    ],
)
def test_an_approval_covers_only_an_offer_that_asks_no_more(tmp_path, later, state):
    desk = Desk.open(tmp_path, None)
    assert desk.receive("s", offer(), "hub").state == "pending"
    command(tmp_path, "site", "approve", ".", "s")
    assert desk.receive("s", later, "hub").state == state
    assert desk.receive("other", offer(), "hub").state == "pending"


def test_a_stricter_policy_ends_an_earlier_approval(tmp_path):
    Desk.open(tmp_path, None).receive("s", offer(), "hub")
    command(tmp_path, "site", "approve", ".", "s")
    assert Desk.open(tmp_path, write(tmp_path / "p.yaml", "targets: [hiv]")).standing("s").state == "refused"


def test_an_edit_that_is_not_in_force_is_pointed_out(tmp_path):
    Desk.open(tmp_path, write(tmp_path / "p.yaml", "approve: auto"))
    for text, is_edit in (("approve: auto  # a remark", False), ("approve: manual", True), ("approve: [", True)):
        write(tmp_path / "p.yaml", text)
        assert ("not in force until" in command(tmp_path, "site", "list", ".")) == is_edit


def test_a_script_approves_by_digest(tmp_path):
    desk = Desk.open(tmp_path, None)
    desk.receive("s", offer(), "hub")
    digest = json.loads(command(tmp_path, "site", "list", ".", "--json"))["studies"]["s"]["digest"]
    desk.receive("s", offer(rounds=11), "hub")
    assert "not what you read" in command(tmp_path, "site", "approve", ".", "s", "--digest", digest, status=2)
    assert desk.standing("s").state == "pending"


@pytest.mark.parametrize(
    ("study", "content"), [("../../x", offer()), ("a\n", offer()), ("s", b"{"), ("s", b"[" * 9999)]
)
def test_a_malformed_offer_leaves_no_file(tmp_path, study, content):
    with pytest.raises(ProtocolError):
        Desk.open(tmp_path / "state", None).receive(study, content, "hub")
    assert [path.name for path in tmp_path.rglob("*.json")] == ["policy.json"]


def test_the_hubs_text_stays_text(tmp_path):
    trick = "hiv\x1b[2K\r\nIt is approved\u202e\x9b"
    data = {"task": "classification", "target": trick, "classes": {trick: [trick], "b": ["b"]}}
    data |= {"columns": {f"{trick}!": [trick]}, "notation": {"header": [trick]}}
    desk = Desk.open(tmp_path, write(tmp_path / "p.yaml", "columns: [age]"))
    reason = desk.receive("s", offer(plan(data)), "hub").reason
    outputs = [
        command(tmp_path, "site", *each) for each in (["list", "."], ["show", ".", "s"], ["show", ".", "s", "--json"])
    ]
    for output in (reason, *outputs):
        assert "hiv" in output
        assert output.replace("\n", "").isprintable()
        assert "\nIt is approved" not in output


def test_the_request_names_every_column_and_recipient(tmp_path):
    names = [f"gene{number}" for number in range(300)]
    Desk.open(tmp_path, None).receive("s", offer(plan({"columns": dict.fromkeys(names, "number")})), "hub.example:7433")
    shown = " ".join(command(tmp_path, "site", "show", ".", "s").split())
    assert ", ".join(names) in shown
    for said in ("up to 10", "hub.example:7433", "they are a, b", "no noise is added", "Nothing has been sent"):
        assert said in shown


def test_a_wrong_folder_or_study_is_named(tmp_path):
    assert "is not the --state" in command(tmp_path, "site", "list", ".", status=2)
    Desk.open(tmp_path, None).receive("heart", offer(), "hub")
    assert "It has heart" in command(tmp_path, "site", "withdraw", ".", "hart", status=2)
