"""ByzFL 0.0.11 as an oracle, where its definitions are ours. docs/methods.md lists where they are not."""

import importlib
import sys
from importlib.util import find_spec, module_from_spec
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from steadfed import aggregate
from steadfed_byzantine.attacks.forgeries import Alie, Ipm
from steadfed_byzantine.attacks.tools import strongest

pytestmark = pytest.mark.skipif(not find_spec("byzfl"), reason="needs ByzFL: pip install --no-deps byzfl==0.0.11")


@pytest.fixture(scope="module")
def byzfl():
    """Without its package's own imports, which are plotting and vision libraries."""
    sys.modules["byzfl"] = package = module_from_spec(find_spec("byzfl"))
    for part in ("aggregators", "attacks"):
        vars(package).update({k: v for k, v in vars(importlib.import_module(f"byzfl.{part}")).items() if k[0] != "_"})
    return package


def draws(n):
    rng = np.random.default_rng(n)
    return [rng.exponential(size=(n, 12)) * rng.uniform(0.2, 3, size=(n, 1)) for _ in range(5)]


@pytest.mark.parametrize(("n", "f"), [(9, 2), (12, 5), (3, 1)])
@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ("mean", lambda b, f: b.Average()),
        ("median", lambda b, f: b.Median()),
        ("trimmed_mean", lambda b, f: b.TrMean(f)),
        ("krum", lambda b, f: b.Krum(f)),
        ("multi_krum", lambda b, f: b.MultiKrum(f)),
        ("mean_around_median", lambda b, f: b.Meamed(f)),
        ({"kind": "centered_clip", "tau": 2, "iterations": 4}, lambda b, f: b.CenteredClipping(L=4, tau=2.0)),
        ({"kind": "geometric_median", "smoothing": 0.1}, lambda b, f: b.GeometricMedian(nu=0.1, T=500)),
    ],
)
def test_rules(byzfl, ours, theirs, n, f):
    for v in draws(n):
        np.testing.assert_allclose(aggregate(v, ours, f), theirs(byzfl, f)(v.copy()), atol=1e-6)


def test_mda_where_one_subset_has_the_least_diameter(byzfl):
    for v in draws(9):
        v[[2, 5]] += [[30], [-30]]
        np.testing.assert_allclose(aggregate(v, "mda", 2), byzfl.MDA(2)(v.copy()))


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ("nnm", lambda b: b.NNM(3)),
        ("arc", lambda b: b.ARC(3)),
        ("static_clip", lambda b: b.Clipping()),
        ({"kind": "static_clip", "radius": 6}, lambda b: b.Clipping(6.0)),
    ],
)
def test_pre_aggregators(byzfl, ours, theirs):
    for v in draws(11):
        np.testing.assert_allclose(aggregate(v, "trimmed_mean", 3, [ours]), byzfl.TrMean(3)(theirs(byzfl)(v.copy())))


def test_alie_and_ipm(byzfl):
    for v in draws(8):
        now = SimpleNamespace(with_spread=torch.from_numpy(v), honest_mean=torch.from_numpy(v.mean(0)))
        np.testing.assert_allclose(Alie(z=1.5 * (8 / 7) ** 0.5).forge(now), byzfl.ALittleIsEnough()(v))
        np.testing.assert_allclose(Ipm(scale=2).forge(now), byzfl.InnerProductManipulation()(v))


@pytest.mark.parametrize("rule", ["TrMean", "Krum", "MultiKrum"])
@pytest.mark.parametrize("pre", [[], ["NNM"]], ids=str)
def test_our_search_does_at_least_about_as_much_harm_as_its_line_search(byzfl, rule, pre):
    honest = np.random.default_rng(0).normal(size=(15, 200))
    aggregator, steps = getattr(byzfl, rule)(5), [getattr(byzfl, step)(5) for step in pre]

    def harm(forged):
        rows = np.vstack([honest, *[forged] * 5])
        return np.linalg.norm(aggregator(steps[0](rows) if steps else rows) - honest.mean(0))

    z = strongest(lambda z: harm(honest.mean(0) + z * honest.std(0)), (-1, 1))
    theirs = byzfl.Optimal_ALittleIsEnough(aggregator, steps, 5)(honest)
    assert harm(honest.mean(0) + z * honest.std(0)) >= 0.97 * harm(theirs)
