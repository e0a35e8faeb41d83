"""A study drafted from the sites' descriptions: what a description holds back, and what a liar can do to the draft."""

import copy
import json
import logging

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from steadfed import InputError
from steadfed._drafting.describe import answer
from steadfed._drafting.description import Question
from steadfed._drafting.merge import merge
from steadfed._experiment.draft import draft
from steadfed_runtime.documents import parse_yaml
from steadfed_worker.consent.desk import Desk
from steadfed_worker.consent.ledger import entries
from support.hospitals import write_csv
from support.tables import write

HEADER = ["Patient ID", "age", "Ward", "fee", "seen", "dose", "note", "ill"]
ILL = Question(target="ill")


def rows(seed, count=150):
    rng = np.random.default_rng(seed)
    days = np.datetime64("2020-03-01") + np.arange(count) * 183 // (count - 1)
    days[-5:] = np.datetime64("2020-08-31")
    return [
        [
            1000 * seed + i,
            (age := int(rng.integers(30, 80))),
            rng.choice(["North", "South", "East"]),
            f"${rng.lognormal(3, 1.5):.2f}",
            days[i].item().strftime("%d/%m/%Y"),
            "" if rng.random() < 0.2 else f"{rng.normal(5):.2f}",
            f"was seen by doctor number {seed}{i}",
            "yes" if age + rng.normal(0, 5) > 55 else "no",
        ]
        for i in range(count)
    ]


def described(folder, table, *policy, question=ILL):
    folder.mkdir(exist_ok=True)
    write_csv(folder / "rows.csv", table)
    desk = Desk.open(folder, write(folder / "policy.yaml", "approve: manual", *policy))
    return answer(desk, folder / "rows.csv", question.model_dump_json().encode(), "hub:1")


def drafted(answers, question=ILL):
    return parse_yaml(merge(answers, question)[0], "the draft")


@pytest.fixture(scope="module")
def honest(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sites")
    return {name: described(folder / name, [HEADER, *rows(seed)]) for seed, name in enumerate("bcd")}


@pytest.mark.parametrize("target", ["ill", "fee"])
def test_with_nothing_held_back_the_draft_is_inits(tmp_path, target):
    (tables := tmp_path / "tables").mkdir()
    question, answers = Question(target=target), {}
    for seed, name in enumerate("abc"):
        write_csv(tables / f"{name}.csv", table := [HEADER, *rows(seed)])
        answers[name] = described(tmp_path / name, table, "min_rows: 1", question=question)
    found, expected = drafted(answers, question), parse_yaml(draft(tables, target, None, None, None, tmp_path), "init")
    del expected["data"]["path"], expected["data"]["partition"]
    # Each site's linear fit is under its own draft, and not yet the common one.
    assert float(found["model"].pop("l2")) == pytest.approx(float(expected["model"].pop("l2")), rel=0.1)
    assert found == expected
    assert set(found["data"]["left_out"]) == {"Patient ID", "note"}


def test_a_few_odd_rows_leave_no_trace_in_a_description(tmp_path):
    def said(name, ward, day, label, fee):
        table = rows(0, 153)
        for row in table[:2]:
            row[2:5], row[7] = [ward, fee, day], label
        return described(tmp_path / name, [HEADER, *table])

    text = said("a", "Ada Quill", "17/11/2019", "plague", "$987654.00")
    assert text == said("b", "Isolation", "02/10/2019", "pox", "$876543.00")
    description = json.loads(text)["description"]
    assert description["rows"] == 150
    assert description["columns"]["seen"]["summary"]["dates"]["dmy"]["range"] == ["2020-03-01", "2020-08-31"]
    assert set(description["columns"]["Ward"]["summary"]["labels"]["counts"]) == {"north", "south", "east"}
    (entry,) = entries(tmp_path / "a")
    assert (entry["to"], entry["description"]) == ("hub:1", description)


@pytest.mark.parametrize("name", ["MRN", "patient_id", "LastName", "email"])
@pytest.mark.parametrize("as_target", [False, True])
def test_people_with_many_rows_are_not_listed(tmp_path, name, as_target):
    table = [[name, "ill"], *([f"quill{i % 3}", i % 2] for i in range(60))]
    text = described(tmp_path, table, question=Question(target=name if as_target else "ill"))
    assert b"description" in text
    assert b"quill" not in text


def test_the_policy_limits_a_description(tmp_path):
    table = [HEADER, *rows(0)]
    assert set(json.loads(described(tmp_path, table, "columns: [age, ill]"))["description"]["columns"]) == {"age"}
    for policy, reason in (("targets: [age]", "target"), ("columns: [age]", "target"), ("min_rows: 99", "few rows")):
        assert reason in json.loads(described(tmp_path / "refusing", table, policy))["refusal"]
    assert "privacy" in json.loads(described(tmp_path / "refusing", table, "max_epsilon: 3"))["refusal"]
    assert "no description" in json.loads(described(tmp_path / "refusing", table, "describe: no"))["refusal"]
    assert [entry["what"] for entry in entries(tmp_path / "refusing")] == ["refusal"] * 5


@pytest.mark.parametrize(
    ("lines", "target"),
    [
        (["name,sex,ill", "Ada Quill,female,yes", *["Bo Reed,male,no"] * 30], "female"),
        (["name,sex,ill", "Ada Quill,female,yes", *["Bo Reed,male,no"] * 30], "Ada"),
        (["name,notes,ill", "Quill,a;fever;b,yes", *["Reed,c;d;e,no"] * 30], "fever"),
        (["Ada Quill,63,female", *["Bo Reed,50,male"] * 30], "female"),
    ],
)
def test_naming_a_value_as_the_target_does_not_make_its_row_the_header(tmp_path, lines, target):
    question = Question(target=target).model_dump_json().encode()
    text = answer(Desk.open(tmp_path, None), write(tmp_path / "rows.csv", *lines), question, "hub")
    assert json.loads(text) == {"refusal": "it has no table with that column, or could not read it"}


def test_a_table_under_a_title_is_described(tmp_path):
    assert described(tmp_path / "a", [["Export, March"], [], HEADER, *rows(0)]) == described(
        tmp_path, [HEADER, *rows(0)]
    )


def labels(count, rows=10**6):
    counts = {f"junk{number}": rows for number in range(count)}
    return {"summary": {"looks": "labels", "missing": 0, "labels": {"counts": counts, "others": rows}}}


def every_column(lie):
    return lambda told: told.update(columns=dict.fromkeys(told["columns"], lie))


def dates(order, first, last):
    counts = dict.fromkeys(("rows", "days_of_year", "weekdays", "days_of_month", "hours"), 10**9)
    return {"summary": {"looks": "date", "missing": 0, "dates": {order: counts | {"range": [first, last]}}}}


def ward(**keys):
    return lambda told: told["columns"]["Ward"].update(keys)


LIES = {
    "no columns": lambda told: told.update(columns={}),
    "other columns": lambda told: told["columns"].update({f"x{i}": labels(1) for i in range(3000)}),
    "too long": lambda told: told["columns"].update({f"x{i}": labels(200) for i in range(900)}),
    "huge": lambda told: told.update(rows=2**31 - 1, unexplained=0),
    "overflow": every_column(labels(2, 10**400)),
    "labels": every_column(labels(200)),
    "text": every_column({"summary": {"looks": "text", "missing": 0}}),
    "empty": every_column({"summary": {"looks": "empty", "missing": 0}}),
    "identifiers": every_column(labels(1) | {"identifier": True}),
    "units": every_column({"summary": {"looks": "number", "missing": 0}, "unit": "%"}),
    "date order": every_column(dates("mdy", "2020-03-01", "2020-08-31")),
    "classes": lambda told: told.update(target=labels(200)),
    "task": lambda told: told.update(task="regression", tails={"skewness": 9, "has_negatives": True}),
    "decimal": lambda told: told.update(decimal="quoted_comma"),
    "escape in a name": lambda told: told["columns"].update({"\x1b[2J\n": labels(1)}),
    "spelling": ward(spellings={"north": "South"}),
    "twin level": ward(summary={"looks": "labels", "missing": 0, "labels": {"counts": {"NORTH": 9}, "others": 0}}),
}


def with_liar(honest, lie):
    said = json.loads(honest["b"])
    lie(said["description"])
    return {"a": json.dumps(said).encode(), **honest}


@pytest.mark.parametrize("lie", LIES)
def test_one_liar_can_add_a_few_levels_and_no_more(honest, lie, caplog):
    expected = drafted(with_liar(honest, lambda _: None))
    with caplog.at_level(logging.WARNING, "steadfed"):
        found = drafted(with_liar(honest, LIES[lie]))
    assert len(found["data"].pop("left_out")) <= len(expected["data"].pop("left_out")) + 20
    wards = found["data"]["columns"].pop("Ward")
    levels, usual = wards if isinstance(wards, list) else wards["levels"], expected["data"]["columns"].pop("Ward")
    assert [level for level in levels if not level.startswith("junk")] == usual
    assert len(levels) <= 3 * len(usual)
    for draft_ in (found, expected):
        del draft_["data"]["columns"]["seen"]["season"]  # it follows the count of rows
        draft_["data"]["columns"]["fee"].pop("log_above")
    assert (found["data"], found["metrics"]) == (expected["data"], expected["metrics"])
    assert 0.1 < float(found["model"]["l2"]) / float(expected["model"]["l2"]) < 10
    assert all(record.getMessage().isprintable() for record in caplog.records)


def places(value, path=()):
    yield path
    if isinstance(value, dict):
        for key, item in value.items():
            yield from places(item, (*path, key))


@settings(max_examples=60)
@given(st.data())
def test_no_single_corruption_stops_a_draft(honest, data):
    said = json.loads(honest["b"])
    *path, last = data.draw(st.sampled_from(list(places(said))[1:]))
    node = said
    for key in path:
        node = node[key]
    values = [
        None,
        0,
        -1,
        10**400,
        1e300,
        "",
        "number",
        {},
        [],
        ["0001-01-01", "9999-12-31"],
        copy.deepcopy(node[last]),
    ]
    del node[last]
    node[data.draw(st.sampled_from([last, last, "<<", "“😀”", "a: b #", "null"]))] = data.draw(st.sampled_from(values))
    found = drafted({"a": json.dumps(said).encode(), **honest})["data"]
    assert found["classes"] == ["no", "yes"]
    assert len(found["columns"]) >= 4


def test_the_draft_says_where_sites_disagree(tmp_path, honest, caplog):
    table = [[row[0], "old" if row[1] > 50 else "young", row[2], row[3][1:], *row[4:5], *row[6:]] for row in rows(5)]
    for row in table[:9]:
        row[-1] = "maybe"
    answers = honest | {"a": described(tmp_path, [HEADER[:5] + HEADER[6:], *table]), "e": None}
    with caplog.at_level(logging.WARNING, "steadfed"):
        found = drafted(answers)["data"]
    assert found["left_out"]["dose"] == "it is lacking or withheld at a"
    for note in (
        "no description from e: it is not connected",
        "what the column age holds: number at b, c, d; labels at a",
        "the unit of fee: $ at b, c, d; none at a",
        "only a has maybe as ill",
    ):
        assert note in caplog.text


def test_a_draft_without_descriptions_says_why():
    with pytest.raises(InputError, match="a, b: its policy does not allow that target; c: its answer is not valid"):
        merge(dict.fromkeys("ab", b'{"refusal": "its policy does not allow that target"}') | {"c": b"\xff"}, ILL)
