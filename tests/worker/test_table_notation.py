"""Decimal marks, units and labels: what is settled once, and how a later file is read under it."""

import json

import numpy as np
import pytest

import steadfed
from steadfed import InputError
from steadfed._experiment.draft import draft
from steadfed._run import load_setup, record_experiment
from steadfed_runtime.documents import parse_yaml
from steadfed_server.store.run_folder import RunFolder
from steadfed_worker.data.arrays import Arrays
from steadfed_worker.data.rows import encode
from support.experiments import small
from support.tables import load, numeric_schema, to_predict, write

TRAINED = {
    "plain": ["a,b,y", "4250,1.5,p", "900,2.5,q"],
    "grouped": ["a,b,y", '"4,250",1.5,p', "900,2.5,q"],
    "comma": ["a;b;y", "4.250;1,5;p", "900;2,5;q"],
    "quoted": ["a,b,y", '4.250,"1,5",p', '900,"2,5",q'],
}


@pytest.mark.parametrize(
    ("trained", "mark"), [("plain", None), ("grouped", "point"), ("comma", "comma"), ("quoted", "quoted_comma")]
)
def test_the_schema_records_a_mark_only_if_it_is_not_the_plain_one(tmp_path, trained, mark):
    schema, rows = load(write(tmp_path / "t.csv", *TRAINED[trained]))
    assert rows["t"].x.tolist() == [[4250, 1.5], [900, 2.5]]
    assert schema.plain().get("notation", "absent") == ({"decimal": mark} if mark else "absent")


@pytest.mark.parametrize(
    ("trained", "later", "expected"),
    [
        ("comma", ["a;b", "4.250;2"], [4250, 2]),
        ("comma", ["a\tb", "4,250\t2"], [4.25, 2]),
        ("comma", ["a;b", "4.250;2.5"], [4.25, 2.5]),  # it clearly has the other mark
        ("comma", ["a,b", "4250,1.125"], [4250, 1.125]),
        ("quoted", ["a,b", "4.250,2"], [4250, 2]),
        ("grouped", ["a,b", '"4,250",2'], [4250, 2]),
        ("plain", ["a;b", "4.250;2"], [4.25, 2]),
        ("plain", ["a;b", "4.250;2,5"], [4250, 2.5]),
        ("plain", ["a,b,wards", '7,1.125,"1,2"'], [7, 1.125]),
        ("plain", ["a;b;wards", "7.5;1.125;1,2", "7.5;1.125;3,4"], [7.5, 1.125]),
        ("plain", ["a,b", '"4,250",2'], "decimals or thousands"),
        ("plain", ["a;b", "1,5;2.5", "1;3.5"], "other numbers have a decimal point"),
        ("comma", ["a;b;other", "4.250;2;0.5"], "decimals or thousands"),
    ],
)
def test_a_later_file_is_read_under_the_schemas_mark(tmp_path, trained, later, expected):
    schema, _ = load(write(tmp_path / "t.csv", *TRAINED[trained]))
    path = write(tmp_path / "later.csv", *later)
    if isinstance(expected, str):
        with pytest.raises(InputError, match=f"line 2: column a .*{expected}"):
            to_predict(path, schema)
    else:
        assert to_predict(path, schema)[0] == expected


def test_one_sites_mark_settles_anothers_and_says_so(tmp_path, caplog):
    write(tmp_path / "a.csv", *TRAINED["comma"])
    write(tmp_path / "b.csv", "a;b;y", "7.125;2;p", "800;3;q")
    write(tmp_path / "c.csv", *TRAINED["plain"])
    rows = load(tmp_path)[1]
    assert [rows[name].x[0].tolist() for name in "abc"] == [[4250, 1.5], [7125, 2], [4250, 1.5]]
    assert "b.csv, line 2: column a has '7.125', which could have decimals or thousands; read as 7125" in caplog.text


def test_the_mark_may_show_only_late_in_a_file(tmp_path):
    path = write(tmp_path / "t.csv", "a;b", *["1.250;2"] * 6000, "3;0,5")
    assert to_predict(path, numeric_schema("a", "b"))[0] == [1250, 2]


@pytest.mark.parametrize(
    ("cell", "unit", "value"),
    [
        ("45%", "%", 45),
        ("-4,5 %", "%", -4.5),
        ("45", "%", 45),
        ("$1,200.50", "$", 1200.5),
        ("-$5", "$", -5),
        ("($5.25)", "$", -5.25),
        ("$ (5.25)", "$", -5.25),
        ("1.200,50 €", "€", 1200.5),
        ("CHF 1'200.50", "CHF", 1200.5),
        ("£7", None, 7),
        ("70 kg", "kg", 70),
        ("37.5°C", "°C", 37.5),
        ("(3)", None, -3),
        ("12.5-", None, -12.5),
        ("12,34,567", None, 1234567),
        ("TRUE", None, 1),
        ("#DIV/0!", None, None),
    ],
)
def test_numbers_as_spreadsheets_show_them(tmp_path, cell, unit, value):
    schema = numeric_schema("a", notation={"units": {"a": unit}} if unit else None)
    assert to_predict(write(tmp_path / "t.tsv", "a\tb", f"{cell}\tx"), schema) == [[value]]


@pytest.mark.parametrize(
    ("column", "unit", "message"),
    [
        (["45%"], None, "its other numbers are plain"),
        (["0.45", "0.5"], "%", "its other numbers are in %"),
        (["€5"], "$", r"its other numbers are in \$"),
        (["$5", "€5"], None, r"its other numbers are in \$"),
        (["154 lb"], "kg", "its other numbers are in kg"),
        (["12k", "900"], "k", "its other numbers are in k"),
        (["10-20"], None, "not a number"),
        (["5 (2)"], None, "not a number"),
        (["1" * 150_000 + "x!"], None, "not a number"),
    ],
    ids=range(9),
)
def test_another_unit_is_refused(tmp_path, column, unit, message):
    schema = numeric_schema("a", notation={"units": {"a": unit}} if unit else None)
    with pytest.raises(InputError, match=message):
        to_predict(write(tmp_path / "t.csv", "a,b", *(f"{cell},x" for cell in column)), schema)


def test_units_are_found_and_a_few_doses_stay_levels(tmp_path):
    lines = [f"{30 + n}%,${n}.50,{5 * (1 + n % 3)} mg,{n % 2}" for n in range(12)]
    schema, rows = load(write(tmp_path / "t.csv", "a,b,c,y", *lines))
    assert schema.notation.units == {"a": "%", "b": "$"}
    assert schema.columns["c"] == ["10 mg", "15 mg", "5 mg"]
    assert rows["t"].x[1, :2].tolist() == [31, 1.5]


def test_init_writes_the_notation(tmp_path):
    write(tmp_path / "d/t.csv", "a;b;y", *(f"{n % 7},5 %;{n % 3 + 1} mg;{n % 2}" for n in range(30)))
    text = draft(tmp_path / "d", "y", None, None, None, tmp_path / "e.yaml")
    assert parse_yaml(text, "e")["data"]["notation"] == {"decimal": "comma", "units": {"a": "%", "b": "mg"}}


@pytest.mark.parametrize(
    ("sites", "classes", "y"),
    [
        ([["038.9", "38.9", "V58.6"]], ["038.9", "38.9", "V58.6"], [0, 1, 2]),
        ([["007", "7", "7.0"]], ["007", "7"], [0, 1, 1]),
        ([["1.1", "1.10", "1.2"]], ["1.1", "1.10", "1.2"], [0, 1, 2]),
        ([["63.0", "63", "+1", "1"]], ["1", "63"], [1, 1, 0, 0]),
        ([["038.9", "V58.6"], ["38.9", "V58.6"]], ["038.9", "38.9", "V58.6"], [0, 2, 1, 2]),
        ([["01", "12"], ["1", "12"]], ["01", "12"], [0, 1, 0, 1]),
        ([["0.50", "1.00"], ["0.5", "1"]], ["0.5", "1"], [0, 1, 0, 1]),
        ([["TRUE", "FALSE"], ["1", "0"]], ["0", "1"], [1, 0, 1, 0]),
    ],
)
def test_which_spellings_are_one_label(tmp_path, sites, classes, y):
    for index, labels in enumerate(sites):
        write(tmp_path / f"{index}.csv", "a,y", *(f"1,{label}" for label in labels))
    schema, rows = load(tmp_path)
    assert schema.classes == classes
    assert np.concatenate([each.y for each in rows.values()]).tolist() == y
    as_a_worker_gets_them = Arrays(tmp_path, np.ones((len(y), 1)), np.array(classes)[y])
    assert encode(as_a_worker_gets_them, schema).y.tolist() == y


def test_listed_labels_keep_their_meaning_and_a_merge_is_said(tmp_path, caplog):
    path = write(tmp_path / "t.csv", "a,y", "007,038.9", "7,38.9", "8,V58")
    rows = load(path, classes=["38.9", "V58"], columns={"a": ["7", "007"]})[1]["t"]
    assert (rows.y.tolist(), rows.x.tolist()) == ([0, 0, 1], [[0, 1], [1, 0], [0, 0]])
    assert "column y: read 038.9 as 38.9" in caplog.text


@pytest.mark.parametrize(("sites", "names"), [(["01", "02"], ["1", "2"]), (["01", "1", "002"], ["01", "1", "2"])])
def test_clients_keep_their_zeros_only_to_differ(tmp_path, sites, names):
    path = write(tmp_path / "t.csv", "site,a,y", *(f"{site},1,{y}" for site in sites for y in "pq"))
    assert list(load(path, partition={"kind": "column", "column": "site"})[1]) == names


def test_a_run_stored_without_a_notation_resumes(tmp_path):
    write(tmp_path / "t.csv", "a;y", *(f"{n},5;0{n % 2}" for n in range(12)))
    data = {"kind": "table", "path": str(tmp_path / "t.csv"), "target": "y", "task": "classification"}
    experiment = small({"data": data | {"partition": "file"}, "defence.f": 0, "rounds": 1})
    setup = load_setup(experiment, {})
    old = setup.federation.data.model_copy(update={"notation": None, "classes": ["0", "1"]})
    RunFolder.create(tmp_path / "run", setup.federation.model_copy(update={"data": old}))
    record_experiment(setup, tmp_path / "run")
    steadfed.run(experiment, transport="inprocess", out=tmp_path / "run", resume=True, device="cpu")
    assert json.loads((tmp_path / "run/summary.json").read_text())["metric"]["per_client"].keys() == {"t"}


def test_labels_that_differ_by_a_full_stop_are_pointed_out(tmp_path, caplog):
    load(write(tmp_path / "t.csv", "a,y", "A+,ill", "A-,ill.", "A+,well"))
    assert caplog.messages == ["the target has both 'ill' and 'ill.'. If they are one label, correct the data"]


@pytest.mark.parametrize(("cell", "value"), [("4.250", 4250), ("1,5", 1.5), ("4,250", 4.25)])
def test_a_single_column_has_no_separator_to_go_by(tmp_path, cell, value):
    schema = numeric_schema("a", notation={"decimal": "comma"})
    assert to_predict(write(tmp_path / "t.csv", "a", cell), schema) == [[value]]


def test_an_unused_column_may_show_the_mark(tmp_path):
    schema, rows = load(write(tmp_path / "t.csv", *TRAINED["comma"]), columns={"a": "number"})
    assert (schema.notation.decimal, rows["t"].x.tolist()) == ("comma", [[4250], [900]])


def test_a_text_is_not_read_as_empty_for_want_of_a_model(tmp_path):
    with pytest.raises(TypeError, match="note needs a model"):
        load(write(tmp_path / "a.csv", "note,y", "fine,p", "poor,q"), columns={"note": "text"})
