"""From tables with dates, many levels and heavy tails, through `init` and a run, to `predict` and `export`."""

import csv
import json
import zlib
from datetime import date, datetime, timedelta

import numpy as np
import pytest
import torch
import yaml
from sklearn.metrics import r2_score
from typer.testing import CliRunner

import steadfed
from steadfed._cli import app
from steadfed._run import load_setup
from steadfed_core.errors import InputError


def cli(*words):
    CliRunner().invoke(app, [str(word) for word in words], catch_exceptions=False)


def write(path, columns):
    path.parent.mkdir(exist_ok=True)
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([list(columns), *zip(*columns.values(), strict=True)])


def init(folder, sites, *flags):
    for name, columns in sites.items():
        write(folder / "tables" / f"{name}.csv", columns)
    cli("init", folder / "tables", "--target", "price", "--out", folder / "e.yaml", *flags)
    return yaml.safe_load((folder / "e.yaml").read_text())["data"]


def sales(seed, count=500):
    rng = np.random.default_rng(seed)
    hours, shop = rng.integers(2 * 365 * 24, size=count), rng.zipf(1.3, count) % 900
    size, known = rng.lognormal(0, 1.5, count), rng.random(count) < 0.8
    level = 0.6 * np.sin(2 * np.pi * hours / 24 / 365) + 0.3 * np.log(size) * known + 0.7 * ~known + 0.7 * (shop == 2)
    return {
        "sold": [f"{datetime(2015, 1, 1) + timedelta(hours=int(hour)):%d/%m/%Y %H:%M}" for hour in hours],
        "shop": [f"Shop {number}" for number in shop],
        "size": np.where(known, (1e-6 * size).astype(str), ""),
        "receipt": [f"R{seed}-{row}" for row in range(count)],
        "customer_id": 10_000 * seed + np.arange(count) // 4,
        "remark": [f"the buyer asked for {number} more" for number in rng.integers(10**5, size=count)],
        "price": 100 * np.exp(1.3 * level + 0.3 * rng.normal(size=count)),
    }


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sales")
    data = init(folder, {name: sales(seed) for seed, name in enumerate("abc")})
    steadfed.run(folder / "e.yaml", overrides={"rounds": 60}, transport="inprocess", out=folder / "run", device="cpu")
    return folder, data


def predict(folder, columns, site="run/sites/a"):
    write(folder / "new.csv", columns)
    cli("predict", folder / site, folder / "new.csv", "--out", folder / "p.csv", "--device", "cpu")
    return np.array([float(row["prediction"]) for row in csv.DictReader((folder / "p.csv").read_text().splitlines())])


def test_init_chooses_the_kinds_and_records_what_it_left_out(trained):
    _, data = trained
    sold, shop, size = (data["columns"][name] for name in ("sold", "shop", "size"))
    assert (sold["order"], sold["range"][0].year, sold["weekday"], sold["hour"] > 0) == ("dmy", 2015, True, True)
    assert "Shop 2" in shop["levels"]
    assert 8 <= shop["hashed"] <= 96 - len(shop["levels"])
    assert size["missing"]
    assert 1e-8 < size["log_above"] < 1e-5
    assert (data["target_min"], data["target_power"]) == (0, 0.5)
    assert {name: "identifier" in why for name, why in data["left_out"].items()} == {
        "customer_id": True,
        "receipt": True,
        "remark": False,
    }


def test_predictions_are_in_the_targets_units_also_at_a_new_site(trained):
    folder, new = trained[0], sales(7)
    write(folder / "few.csv", sales(8, 100))
    cli("personalize", folder / "run", folder / "few.csv", "--out", folder / "late", "--device", "cpu")
    for site in ("run/sites/a", "late"):
        found = predict(folder, new, site)
        assert r2_score(new["price"], found) > 0.55
        assert found.min() >= 0


def test_a_sites_predictions_have_the_mean_of_its_training_rows(trained):
    folder, own = trained[0], sales(0)
    assert predict(folder, own).mean() == pytest.approx(own["price"].mean(), rel=1e-3)  # the final fit uses them all


def test_the_export_takes_the_documented_raw_numbers_and_equals_predict(trained):
    folder, new = trained[0], sales(7, 50)
    new["sold"][:2], new["shop"][:2] = ["", "01/03/2090 10:00"], ["Never Seen", ""]
    cli("export", folder / "run/sites/a", "--out", folder / "m.pt2")
    extra = {"steadfed.json": ""}
    model = torch.export.load(folder / "m.pt2", extra_files=extra).module()
    facts = json.loads(extra["steadfed.json"])
    levels = facts["columns"]["shop"]["levels"]
    assert f"{len(levels)} + zlib.crc32" in facts["raw"]["shop"]
    read = {
        "size": float,
        "sold": lambda cell: (datetime.strptime(cell, "%d/%m/%Y %H:%M") - datetime(1970, 1, 1)) / timedelta(days=1),
        "shop": lambda cell: (
            levels.index(cell) if cell in levels else len(levels) + zlib.crc32(cell.lower().encode()) % 2**23
        ),
    }
    raw = [[read[name](cell) if cell else np.nan for cell in new[name]] for name in facts["columns"]]
    np.testing.assert_allclose(model(torch.tensor(raw, dtype=torch.float64).T), predict(folder, new), rtol=1e-4)


def test_a_later_file_cannot_contradict_the_schema(trained):
    folder, new = trained[0], sales(7, 20)
    new["price"][4] = -5
    write(folder / "refund.csv", new)
    with pytest.raises(InputError, match=r"line 6: column price has '-5.*below target_min"):
        cli("personalize", folder / "run", folder / "refund.csv", "--out", folder / "no", "--device", "cpu")
    new["sold"][3] = "12/25/2016 10:00"
    with pytest.raises(InputError, match=r"line 5: column sold has '12/25/2016 10:00'.*day-first"):
        predict(folder, new)


def dated(form, days):
    return {"sold": [f"{date(2016, 1 + day % 12, day):{form}}" for day in days], "price": np.sqrt(list(days))}


def test_an_order_that_no_date_settles_is_asked_for(tmp_path):
    sites = dict.fromkeys("ab", dated("%d/%m/%Y", range(1, 13)))
    with pytest.raises(InputError, match=r"column sold.*dmy or mdy.*--date-order"):
        init(tmp_path, sites)
    assert init(tmp_path, sites, "--date-order", "mdy")["columns"]["sold"]["order"] == "mdy"


def test_one_site_settles_the_order_for_all_unless_another_disagrees(tmp_path):
    sites = {"a": dated("%m/%d/%Y", range(1, 13)), "b": dated("%m/%d/%Y", range(1, 28)), "c": dated("%F", range(1, 28))}
    assert init(tmp_path, sites)["columns"]["sold"]["order"] == "mdy"
    (tmp_path / "e.yaml").unlink()
    with pytest.raises(InputError, match=r"dmy at d.csv;.* mdy at b.csv"):
        init(tmp_path, {"d": dated("%d/%m/%Y", range(1, 28))})


def test_a_bare_date_is_settled_in_the_schema_and_no_columns_infers_as_before(trained):
    folder, data = trained
    bare = load_setup(folder / "e.yaml", {"data.columns": {"sold": "date", "receipt": "category"}})
    assert json.dumps(bare.federation.data.plain()["columns"]["sold"]) == json.dumps(
        data["columns"]["sold"], default=str
    )
    assert set(bare.experiment.data.left_out) == {"customer_id", "remark"}
    unsaid = load_setup(folder / "e.yaml", {"data.columns": None}).federation.data
    assert unsaid.columns == {"customer_id": "number", "size": "number"}


def test_sites_in_one_table_each_have_one_vote(tmp_path):
    rng = np.random.default_rng(0)
    dose = [*rng.normal(10, 1, 200), *rng.lognormal(3, 2, 1000)]
    write(tmp_path / "t.csv", {"site": ["a"] * 100 + ["b"] * 100 + ["c"] * 1000, "dose": dose, "price": dose})
    cli("init", tmp_path / "t.csv", "--target", "price", "--client-column", "site", "--out", tmp_path / "e.yaml")
    data = yaml.safe_load((tmp_path / "e.yaml").read_text())["data"]
    assert data["columns"] == {"dose": "number"}
    assert "target_power" not in data
