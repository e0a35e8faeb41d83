import gzip

import numpy as np
import pytest

from steadfed import InputError
from steadfed._run import load_setup
from support.experiments import run_small, small

CSV = """\
site,age,smoker,dose,outcome
Zürich,61,yes,1.5,ill
Zürich,47,no,,well
Zürich,55,no,0.25,well
b,39,yes,1200.75,ill
b,72,no,2,well
"""
BY_SITE = {"kind": "column", "column": "site"}


def load(data, **overrides):
    return load_setup(small({"data": data, "defence.f": 0} | overrides), {})


def table(tmp_path, content, **keys):
    (tmp_path / "t.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    data = {"kind": "table", "path": str(tmp_path / "t.csv"), "task": "classification", "target": "outcome"}
    return load(data | {"partition": BY_SITE} | keys)


def digits(partition, **overrides):
    return load({"kind": "digits", "partition": partition}, **overrides)


def test_a_table_becomes_numbers_levels_and_classes(tmp_path):
    setup = table(tmp_path, CSV)
    assert setup.federation.data.columns == {"age": "number", "dose": "number", "smoker": ["no", "yes"]}
    np.testing.assert_array_equal(setup.rows["Zürich"].x, [[61, 1.5, 0, 1], [47, np.nan, 1, 0], [55, 0.25, 1, 0]])
    assert setup.rows["b"].y.tolist() == [0, 1]


VARIANTS = {
    "bom and crlf": CSV.replace("\n", "\r\n").encode("utf-8-sig"),
    "utf-16 and tabs": CSV.replace(",", "\t").encode("utf-16"),
    "windows-1252": CSV.encode("cp1252"),
    "gzip": gzip.compress(CSV.encode()),
    "decimal commas": CSV.replace(",", ";").replace(".", ",").replace("1200", "1.200"),
    "thousands": CSV.replace("1200.75", '"1,200.75"'),
    "title and empty rows": "Trial export, 2024\n\n" + CSV.replace("\nb", "\n,,,,\n\nb", 1) + "\nSource: registry\n",
    "spaces and case": CSV.replace(",", " , ").replace("outcome", "Outcome").replace("no", "NO", 1),
    "missing marks": CSV.replace(",,", ",?,") + "b,50,no,1,NA\n",
    "column order": "\n".join(",".join(line.split(",")[::-1]) for line in CSV.splitlines()),
    "index column": "\n".join(f"{i or ''},{line}" for i, line in enumerate(CSV.splitlines())),
    "trailing commas": CSV.replace("\n", ",\n"),
    "repeated header": CSV.replace("b,39", CSV.splitlines()[0] + "\nb,39"),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_tables_as_people_save_them(tmp_path, variant):
    setup, clean = table(tmp_path, VARIANTS[variant]), table(tmp_path, CSV)
    assert (setup.data_digest(), setup.honest) == (clean.data_digest(), clean.honest)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CSV.replace("47", "4o"), r"t\.csv, line 3: column age has '4o', which is not a number"),
        (CSV.replace("47", "inf"), "line 3: column age has 'inf'"),
        (CSV.replace("55,no,", "55,"), "line 4: this row has 4 cells, but the header has 5"),
        (CSV.replace(",,well", ',,"well'), "line 3: a quote is opened and never closed"),
        (CSV + "b,7\n", "line 7: this row has 2 cells"),
        (CSV.replace("outcome", "outcomes"), r"column outcome\. Did you mean outcomes\?"),
        (CSV.replace("dose", "Age"), "two columns are named age"),
        (CSV.replace("b,39", ",39"), "line 5: .* belongs to no client"),
        ('site,a,outcome\nx,"1,234",p\nx,5,q\n', "line 2: .*decimals or thousands"),
        (CSV.splitlines()[0], "no rows"),
        ("", "is empty"),
    ],
)
def test_broken_tables_are_explained(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        table(tmp_path, content)


def test_client_names_cannot_leave_the_run_folder(tmp_path):
    setup = table(tmp_path, CSV.replace("Zürich", "../../x").replace("\nb,", "\n..,"))
    folder = run_small(tmp_path / "run", {"data": setup.experiment.plain()["data"], "defence.f": 0}).folder
    assert [path.parent.parent for path in tmp_path.rglob("site.json")] == [folder / "sites"] * 2


def test_libsvm_files_share_one_width(tmp_path):
    (tmp_path / "a.libsvm").write_text("+1 1:0.5 3:2\n\n-1 2:1\n")
    (tmp_path / "b.libsvm").write_text("-1 1:7\r\n")
    data = {"kind": "libsvm", "path": str(tmp_path / "a.libsvm"), "test_path": str(tmp_path / "b.libsvm")}
    data |= {"task": "classification", "partition": {"kind": "replicate", "clients": 2}}
    rows = load(data).rows["client-01"]
    np.testing.assert_array_equal(rows.x, [[0.5, 0, 2], [0, 1, 0], [7, 0, 0]])
    assert (rows.y.tolist(), rows.is_train.tolist()) == ([1, 0, 0], [True, True, False])
    (tmp_path / "a.libsvm").write_text("1 1:1\n1 1:1\n1 one:1\n1 1:1\n")
    with pytest.raises(InputError, match="line 3: '1 one:1' is not LIBSVM"):
        load(data)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": np.array([{}, {}]), "y": [0, 1]}, "never loaded"),
        ({"features": [[1], [2]], "y": [0, 1]}, "needs arrays named x and y"),
        ({"x": [[1], [2]], "y": [0, 1, 1]}, "one label for each"),
        ({"x": [[1], [np.inf]], "y": [0, 1]}, "row 2 has an infinite"),
    ],
)
def test_broken_arrays_are_explained(tmp_path, arrays, message):
    np.savez(tmp_path / "a.npz", **arrays)
    with pytest.raises(InputError, match=message):
        load({"kind": "arrays", "path": str(tmp_path), "task": "classification", "partition": "file"})


@pytest.mark.parametrize("kind", ["iid", "shards", "dirichlet"])
def test_a_partition_deals_every_row_once(kind):
    def images(setup):
        return sorted(image.tobytes() for rows in setup.rows.values() for image in rows.x)

    assert images(digits({"kind": kind, "clients": 10})) == images(digits({"kind": "replicate", "clients": 1}))


def test_partitions_have_their_shapes():
    def counts(partition):
        return np.array(
            [np.bincount(rows.y, minlength=10) for rows in digits(partition | {"clients": 10}).rows.values()]
        )

    assert set(counts({"kind": "iid"}).sum(1)) == {179, 180}
    held = counts({"kind": "shards", "classes_per_client": 3}) > 0
    assert set(held.sum(0)) == set(held.sum(1)) == {3}
    uneven = counts({"kind": "dirichlet", "alpha": 0.1, "min_rows": 40})
    assert uneven.sum(1).min() >= 40
    assert uneven.std() > 5 * counts({"kind": "dirichlet", "alpha": 100}).std()


def test_by_column_takes_the_lowest_ids_with_enough_rows(tmp_path):
    np.savez(tmp_path / "a.npz", x=np.ones((9, 2)), y=np.arange(9) % 2, site=[100, 100, 1, 20, 20, 3, 3, 3, 100])
    data = {"kind": "arrays", "path": str(tmp_path), "task": "classification"}
    assert load(data | {"partition": BY_SITE | {"min_rows": 2, "clients": 2}}).honest == ["3", "20"]


def test_adding_attackers_changes_nobodys_data():
    partition = {"kind": "dirichlet", "clients": 6}
    calm, attacked = digits(partition), digits(partition, byzantine=[{"clients": 2, "attack": "ipm"}])
    assert calm.federation.data == attacked.federation.data
    assert calm.data_digest() == attacked.data_digest()
    assert len(attacked.rows) == 8
