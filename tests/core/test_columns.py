"""Each kind of column's inputs, and its choice from summaries of which one may be a lie."""

from collections import Counter
from datetime import date

import numpy as np
import pytest
import torch

from steadfed_core import scaling
from steadfed_core.columns import expand
from steadfed_core.columns.category import Category, LabelSummary, code
from steadfed_core.columns.choice import ColumnSummary, choose
from steadfed_core.columns.date import Date, DateSummary
from steadfed_core.columns.number import Number, NumberSummary
from steadfed_core.columns.target import TargetSummary, target_min, target_power
from steadfed_core.errors import InputError
from steadfed_core.settings.schema import Scaling, Schema
from steadfed_runtime.documents import Document


def schema_of(**columns):
    return Document.of("s", {"task": "regression", "target": "y", "columns": columns}).validate(Schema)


def day(*parts):
    return float((date(*parts) - date(1970, 1, 1)).days)


def inputs(column, *raw):
    return column.inputs(np.array(raw)[:, None], np)


def agreed(schema, *sites):
    summaries = [scaling.summarise(expand(schema.kinds, np.array(raw)[:, None], np), None) for raw in sites]
    return schema.with_scaling(scaling.as_scaling(scaling.combine(np.stack(summaries), 1)))


def test_the_first_kinds_are_written_as_they_always_were():
    plain = schema_of(a="number", b=[1, "x"], c={"kind": "number"}).plain()
    assert plain["columns"] == {"a": "number", "b": ["1", "x"], "c": "number"}
    assert not {"target_min", "target_power"} & set(plain)


def test_each_input_names_its_column_and_torch_gives_the_same():
    schema = schema_of(
        a={"kind": "number", "log_above": 2, "missing": True},
        b=["x", "y"],
        c={"kind": "category", "levels": ["p"], "hashed": 5},
        d={"kind": "date", "range": ["2016-01-01", "2016-06-30"], "season": 2, "hour": 1, "missing": True},
    )
    assert Schema.model_validate(schema.plain()) == schema
    assert Counter(each.column for each in schema.inputs) == {"a": 2, "b": 2, "c": 6, "d": 15}
    raw = np.array([[-30, 1, 0, day(2016, 7, 4) + 0.3], [np.nan] * 4, [0, 0, code("q", 1), day(1950, 1, 1)]])
    x = expand(schema.kinds, raw, np)
    np.testing.assert_allclose(expand(schema.kinds, torch.tensor(raw), torch), x, atol=1e-9)
    named = dict(zip((each.name for each in schema.inputs), x.T, strict=True))
    assert named["a: log"][0] == pytest.approx(-np.log(15 + np.hypot(15, 1)))
    assert named["a: missing"].tolist() == named["d: missing"].tolist() == [0, 1, 0]
    np.testing.assert_array_equal([named["d: Monday"], named["d: Sunday"]], [[1, np.nan, 0], [0, np.nan, 1]])
    assert named["d: hour sin 1"][0] == pytest.approx(np.sin(0.6 * np.pi))


@pytest.mark.parametrize(
    ("written", "cause"),
    [
        ("dates", "Did you mean date"),
        ({"kind": "date", "seasons": 2}, "Did you mean season"),
        ({"kind": "date", "range": ["2017-01-01", "2016-01-01"]}, "earlier date first"),
        ({"kind": "category", "hashed": 0}, "needs levels"),
        ({"levels": ["a"]}, "needs a kind"),
        ([], "at least 1"),
    ],
)
def test_a_wrong_column_is_explained(written, cause):
    with pytest.raises(InputError, match=f"columns.a.*{cause}"):
        schema_of(a=written)


def test_hashes_are_stable_and_tell_most_labels_apart():
    assert code("123456789", 3) == 3 + 0xCBF43926 % 2**23  # CRC-32's published check value
    x = inputs(Category(hashed=64), *(float(code(f"shop {number}", 0)) for number in range(1000)))
    assert len(np.unique(x, axis=0)) > 900
    assert np.abs(x).sum(axis=0).min() > 10
    assert not inputs(Category(hashed=64), np.nan).any()


def test_a_date_beyond_the_range_looks_like_one_within_it():
    years = Date(range=(date(2015, 1, 1), date(2016, 12, 31)), weekday=False)
    later, within = inputs(years, day(2416, 7, 4), day(2016, 7, 4))
    np.testing.assert_allclose(later, [1, *within[1:]], atol=1e-6)
    spring = Date(range=(date(2016, 3, 1), date(2016, 5, 31)), weekday=False, trend=False)
    np.testing.assert_allclose(
        inputs(spring, day(2016, 7, 1), day(2017, 2, 1)), inputs(spring, day(2016, 6, 1), day(2016, 3, 1)), atol=1e-9
    )


def test_without_a_range_the_trend_stops_at_two_deviations():
    schema = agreed(schema_of(a="date"), *[np.arange(day(2016, 1, 1), day(2017, 1, 1))] * 3)
    assert scaling.scaled_inputs(inputs(Date(), day(2030, 1, 1)), schema.scaling)[0, 0] == 2


def test_a_rare_level_is_not_blown_up_and_one_sites_own_is_not_lost():
    sites = [[0.0] * 499 + [1.0], [0.0] * 499 + [1.0], [0.0] * 400 + [1.0] + [2.0] * 99]
    listed, category = (agreed(schema_of(a=a), *sites) for a in (list("xyz"), Category(levels=list("xyz"), hashed=0)))
    assert scaling.scaled_inputs(np.eye(3), listed.scaling)[1, 1] == 10
    np.testing.assert_allclose(scaling.scaled_inputs(np.eye(3), category.scaling).diagonal()[1:], 2, atol=0.01)


RNG = np.random.default_rng(0)
TAILS = {
    "lognormal": (RNG.lognormal(0, 1.5, 900), True),
    "mostly zero": (RNG.lognormal(0, 1.5, 900) * (RNG.random(900) < 0.3), True),
    "both signs": (RNG.standard_t(1.5, 900), True),
    "normal": (RNG.normal(5, 1, 900), False),
    "rare flag": (1.0 * (RNG.random(900) < 0.03), False),
}


@pytest.mark.parametrize("unit", [1e-9, 1, 1e12])
@pytest.mark.parametrize("name", TAILS)
def test_heavy_tails_are_found_in_any_unit_and_one_site_cannot_flip_them(name, unit):
    values, heavy = TAILS[name]
    honest = [NumberSummary.of(part * unit) for part in np.split(values, 3)]
    lie = NumberSummary(log_above=1e30, is_heavy=not heavy)
    chosen = Number.chosen([*honest, lie], missing=False).log_above
    assert chosen in [site.log_above for site in honest] if heavy else chosen is None


def test_one_site_cannot_change_a_columns_kind():
    sites = dict.fromkeys("abc", ColumnSummary(looks="number", missing=0))
    odd = ColumnSummary(looks="labels", missing=0, labels=LabelSummary(counts={"x": 10**9}, others=0))
    assert choose(sites | {"d": odd}) == "number"
    assert choose({"a": sites["a"], "d": odd}) == "number"  # a tie must not turn measurements into unknown levels


def test_one_site_cannot_crowd_out_the_others_levels():
    honest = LabelSummary(counts={f"shop {number}": 50 for number in range(20)}, others=0)
    lie = LabelSummary(counts={f"fake {number}": 10**9 for number in range(200)}, others=10**12)
    chosen = Category.chosen([honest] * 4 + [lie])
    assert set(chosen.levels) == set(honest.counts)


def test_a_dominant_level_does_not_hide_the_others():
    site = LabelSummary(counts={"none": 9400} | {f"drug {number}": 20 for number in range(30)}, others=0)
    assert Category.chosen([site] * 3) == Category(levels=["none", *sorted(set(site.counts) - {"none"})], hashed=0)


def test_placeholders_and_one_sites_claim_barely_move_the_range():
    honest = DateSummary.of(
        np.append(np.arange(day(2016, 1, 1), day(2017, 1, 1)), [day(9999, 12, 31)] * 200), dated=True
    )
    assert honest.range == (date(2016, 1, 1), date(2016, 12, 31))
    lie = DateSummary(rows=10**9, range=(date.min, date.max), days_of_year=0, weekdays=0, days_of_month=0, hours=24)
    calm, attacked = (Date.chosen([honest] * 3 + more, None, missing=False) for more in ([honest], [lie]))
    assert attacked.model_copy(update={"range": calm.range}) == calm
    assert date(2015, 7, 1) <= attacked.range[0] < attacked.range[1] <= date(2017, 7, 1)


def test_the_targets_power_is_voted_on_and_its_floor_is_not():
    long_tail, plain = (TargetSummary.of(TAILS[name][0]) for name in ("lognormal", "normal"))
    assert (target_power([long_tail, long_tail, plain]), target_power([long_tail, plain, plain])) == (0.5, 1)
    assert target_min([plain, plain]) == 0
    assert target_min([plain, plain, TargetSummary.of(np.array([-1.0, 3.0]))]) is None


def test_a_root_target_comes_back_in_its_units_without_bias():
    rng = np.random.default_rng(0)
    root = rng.uniform(5, 10, 20_000)
    y = (root + rng.uniform(-5, 5, len(root))) ** 2
    scale = Scaling(mean=[0], deviation=[1], target_mean=y.mean(), target_deviation=y.std())
    schema = Schema(task="regression", shape=[1], scaling=scale, target_power=0.5, target_min=0)
    wanted, scores = (torch.tensor(scaling.scaled_target(values, schema)) for values in (y, root**2))
    np.testing.assert_allclose(scaling.in_target_units(wanted, schema), y, atol=1e-4)
    corrected = scaling.in_target_units(scores + scaling.unbiasing_offset(scores, wanted, schema), schema)
    np.testing.assert_allclose(corrected, root**2 + 100 / 12, rtol=0.1)  # the uniform noise's variance
    assert scaling.in_target_units(torch.tensor([-50.0]), schema).item() == 0
