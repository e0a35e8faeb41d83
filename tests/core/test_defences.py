import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from steadfed import InputError, aggregate
from support import formulas

RULES = list(formulas.RULES)
ROBUST = [rule for rule in RULES if rule != "mean"]
seeds = st.integers(0, 2**32)


def skewed(seed, n=9, d=7):
    """Rows on which the rules disagree with each other."""
    rng = np.random.default_rng(seed)
    return rng.exponential(size=(n, d)) * rng.uniform(0.5, 3, size=(n, 1))


def without_ties(*pres):
    """NNM makes distances tie exactly, and a rule that selects may then take either of two answers."""
    selecting = ("krum", "multi_krum", "mda", "smea", "mean_around_median")
    return [(rule, pre) for rule in RULES for pre in pres if not (pre == ["nnm"] and rule in selecting)]


def agg(v, rule, f=2, pre=(), **options):
    return aggregate(torch.from_numpy(v), rule, f=f, pre=pre, **options).numpy()


@pytest.mark.parametrize("pre", [[], ["nnm"], ["arc"], ["arc", "nnm"], ["static_clip"], ["equalize"]], ids="+".join)
@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize(("n", "f"), [(9, 2), (10, 3), (6, 0)])
def test_matches_the_formula(rule, pre, n, f):
    v = expected = skewed(n, n)
    for step in pre:
        expected = formulas.PRE[step](expected, f)
    tolerance = 1e-4 if rule == "geometric_median" else 1e-7
    np.testing.assert_allclose(agg(v, rule, f, pre), formulas.RULES[rule](expected, f), atol=tolerance)


@pytest.mark.parametrize("rule", [rule for rule in RULES if rule != "geometric_median"])
def test_float32_rows_longer_than_a_block(rule):
    v = skewed(1, 7, 40_001).astype(np.float32)
    expected = formulas.RULES[rule](formulas.nnm(v.astype(np.float64), 2), 2)
    before = v.copy()
    result = agg(v, rule, 2, ["nnm"])
    assert result.dtype == np.float32
    np.testing.assert_allclose(result, expected, rtol=1e-6)
    np.testing.assert_array_equal(v, before)


@pytest.mark.parametrize(("n", "f"), [(11, 2), (16, 3), (3, 0)])
@given(seed=seeds)
def test_bulyan_matches_the_formula_and_bounds_f_huge_rows(n, f, seed):
    v = skewed(seed, n)
    np.testing.assert_allclose(agg(v, "bulyan", f), formulas.bulyan(v, f))
    v[:f] = 3e38
    assert agg(v.astype(np.float32), "bulyan", f).max() <= v[f:].max()


@pytest.mark.parametrize("rule", ["caf", "smea"])
def test_spectral_rules_see_a_shift_that_hides_among_the_distances(rule):
    v = np.random.default_rng(0).normal(size=(16, 400))
    v[:4] = v[4:].mean(0) + 0.9  # nearer to each honest row than those are to each other
    error = {name: np.linalg.norm(agg(v, name, 4) - v[4:].mean(0)) for name in (rule, "multi_krum")}
    assert error[rule] < 0.7 * error["multi_krum"]


@pytest.mark.parametrize("scale", [0.1, 1, 2, 3])
def test_equalize_stops_short_vectors_from_passing_nnm(scale):
    v = np.random.default_rng(0).normal(size=(50, 2000)) + 0.2
    mean = v[10:].mean(0)
    v[:10] = -scale * mean
    alone, equalized = (
        agg(v, "trimmed_mean", 10, pre) @ mean / (mean @ mean) for pre in (["nnm"], ["equalize", "nnm"])
    )
    assert alone < 0.75 < 0.95 < equalized


def test_bucketing_averages_shuffled_groups():
    v = skewed(0, 9)
    shuffled = v[np.random.default_rng(5).permutation(9)]
    buckets = [shuffled[i : i + 2].mean(0) for i in range(0, 9, 2)]
    np.testing.assert_allclose(agg(v, "median", 2, ["bucketing"], seed=5), np.median(buckets, axis=0))


def test_centered_clip_takes_a_radius_and_a_start():
    v, start = skewed(0), np.full(7, 3.0)
    result = agg(v, "centered_clip", tau=0.5, start=torch.from_numpy(start))
    np.testing.assert_allclose(result, formulas.centered_clip(v, 2, 0.5, start))


@pytest.mark.parametrize(("rule", "pre"), without_ties([], ["nnm"], ["arc"]), ids=str)
@given(seed=seeds)
def test_the_order_of_inputs_does_not_matter(rule, pre, seed):
    v = skewed(seed)
    shuffled = np.random.default_rng(seed).permutation(v)
    np.testing.assert_allclose(agg(shuffled, rule, 2, pre), agg(v, rule, 2, pre), atol=1e-6)


@pytest.mark.parametrize(("rule", "pre"), without_ties([], ["nnm"], ["bucketing"]), ids=str)
@given(seed=seeds, offset=st.sampled_from([1.0, 1e3, 1e8]))
def test_translation_moves_the_result_alike(rule, pre, seed, offset):
    v, shift = skewed(seed, 11), offset * np.random.default_rng(seed).normal(size=7)
    moved = agg(v + shift, rule, 2, pre, seed=0, start=torch.from_numpy(shift))
    np.testing.assert_allclose(moved - shift, agg(v, rule, 2, pre, seed=0), atol=1e-3)


@pytest.mark.parametrize("rule", RULES)
def test_tiny_vectors_are_not_just_averaged(rule):
    v = skewed(3)
    np.testing.assert_allclose(agg(v * 1e-12, rule) * 1e12, agg(v, rule), atol=1e-6)


@pytest.mark.parametrize("pre", [[], ["nnm"], ["arc"], ["bucketing"], ["equalize", "nnm"]], ids="+".join)
@pytest.mark.parametrize("rule", ROBUST)
@given(seed=seeds, size=st.sampled_from([10.0, 1e6, 1e20, 3e38]), alike=st.booleans())
def test_f_arbitrary_rows_have_bounded_influence(rule, pre, seed, size, alike):
    rng = np.random.default_rng(seed)
    honest = rng.normal(size=(10, 7))
    bad = np.broadcast_to(size * rng.uniform(-1, 1, size=(1 if alike else 3, 7)), (3, 7))
    result = agg(rng.permutation(np.vstack([honest, bad])).astype(np.float32), rule, 3, pre, seed=seed)
    assert np.linalg.norm(result - honest.mean(0)) <= 2 * formulas.distances(honest).max()


@pytest.mark.parametrize("rule", ROBUST)
def test_float64_rows_whose_squares_overflow(rule):
    v = skewed(0)
    v[0] = 1e300
    assert np.abs(agg(v, rule, pre=["nnm"])).max() < v[1:].max()


def test_the_mean_of_huge_rows_does_not_overflow():
    np.testing.assert_allclose(agg(np.full((5, 3), 3e38, dtype=np.float32), "mean"), 3e38, rtol=1e-6)


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("n", [1, 2, 5])
def test_identical_rows_give_that_row(rule, n):
    np.testing.assert_allclose(agg(np.tile([1.0, -2.0], (n, 1)), rule, (n - 1) // 2, ["nnm"]), [1, -2])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: agg(skewed(0, 4), "krum"), "needs at least 5 vectors, but got 4"),
        (lambda: agg(skewed(0, 8), "median", pre=["bucketing"]), "needs at least 9"),
        (lambda: agg(skewed(0), "trimed_mean"), "Did you mean trimmed_mean"),
        (lambda: agg(skewed(0), "median", tau=1), "unknown key"),
        (lambda: agg(skewed(0, 50), "mda", 20), "too long"),
        (lambda: agg(skewed(0, 55), "smea", 5), "too long.*Lower f to 2, or use caf"),
        (lambda: agg(skewed(0, 10), "bulyan"), "needs at least 11"),
        (lambda: agg(np.array([[1.0], [np.nan], [2.0]]), "median", 1), "not finite: 1"),
        (lambda: agg(np.ones(3), "mean"), r"shape \(n, d\)"),
    ],
)
def test_bad_calls_are_explained(call, message):
    with pytest.raises(InputError, match=message):
        call()


@pytest.mark.parametrize("pre", [[], ["nnm"], ["arc"], ["bucketing"]], ids="+".join)
@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("bad", [np.nan, -np.inf])
def test_every_rule_names_a_row_that_is_not_finite(rule, pre, bad):
    v = skewed(0).astype(np.float32)
    v[4, 6] = bad
    with pytest.raises(InputError, match="not finite: 4"):
        agg(v, rule, 2, pre)
