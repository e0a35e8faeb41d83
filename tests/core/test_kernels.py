"""The compiled kernels beside the torch and NumPy path. test_defences.py checks both against formulas."""

import shutil
import threading
from itertools import product

import numpy as np
import pytest
import torch

from steadfed import InputError, aggregate
from steadfed_core import native
from steadfed_core.defences import points
from steadfed_core.native import library
from steadfed_core.native.sorting import trimming_network
from steadfed_core.vectors import row_norms
from steadfed_runtime.devices import limited_threads
from support import formulas


@pytest.fixture
def compiled(each_build):
    if not shutil.which("cc"):
        pytest.skip("needs a C compiler at install time")
    assert native.handles(torch.zeros(2, 2))


@pytest.mark.parametrize("n", range(1, 15))
def test_a_trimming_network_parts_every_input_of_zeros_and_ones(n):
    """By the zero-one principle, it then does so for all inputs."""
    for f in range((n + 1) // 2):
        values = np.array([(*bits, *[1] * (-n % 4)) for bits in product([0, 1], repeat=n)]).T
        expected = np.sort(values, axis=0)[f : n - f].sum(0)
        fours = np.sort(values.reshape(-1, 4, 2**n), axis=1)
        for a, b in trimming_network(n, f):
            fours[a], fours[b] = np.split(np.sort(np.vstack([fours[a], fours[b]]), axis=0), 2)
        np.testing.assert_array_equal(np.vstack(fours)[f : n - f].sum(0), expected)


def test_trimming_agrees_with_a_sort_at_every_size_and_notices_what_is_not_finite(compiled):
    for n in range(3, 70):
        rows = np.random.default_rng(n).normal(size=(n, 70)).astype(np.float32)
        for f in {1, n // 5, n // 3, (n - 1) // 2}:
            expected = np.sort(rows, axis=0)[f : n - f].mean(axis=0, dtype=np.float64)
            np.testing.assert_allclose(aggregate(rows, "trimmed_mean", f), expected, rtol=1e-6, atol=1e-12)
        rows[n // 2, n] = (np.nan, np.inf, -np.inf)[n % 3]
        with pytest.raises(InputError, match=f"not finite: {n // 2}"):
            aggregate(rows, "median")


@pytest.mark.parametrize("case", ["plain", "copies", "near copies", "offset", "huge", "tiny"])
def test_long_rows_have_their_distances_whether_or_not_float32_can_give_them(compiled, case):
    rows = torch.randn(7, 2**17 + 77, generator=torch.Generator().manual_seed(0))
    rows[5] = {"copies": rows[1], "near copies": rows[1] + 1e-3 * rows[5], "huge": 1e30 * rows[5]}.get(case, rows[5])
    rows = {"offset": rows + 100, "tiny": 1e-22 * rows}.get(case, rows)
    expected = (rows.double()[:, None] - rows.double()).square().sum(dim=2)
    np.testing.assert_allclose(points.PointSet.of(rows).squared_distances(), expected, rtol=1e-7)


@pytest.mark.parametrize("pre", [[], ["nnm"], ["arc", "bucketing"]], ids="+".join)
@pytest.mark.parametrize("rule", formulas.RULES)
@pytest.mark.parametrize(("n", "d"), [(9, 1), (10, 33), (14, 2049), (55, 40_001)])
def test_kernels_agree_with_float64_and_with_the_fallback(compiled, monkeypatch, rule, pre, n, d):
    if pre == ["nnm"] and rule in ("krum", "multi_krum", "mda"):
        n = 5  # at which, with two rows far out, no tie is left to break
    wide = torch.randn(n, d + 7, generator=torch.Generator().manual_seed(d)) + 1000
    wide[0], wide[1] = 1e30, -1e20
    rows, start = wide[:, 3 : 3 + d], torch.full((d,), 999.0)
    found = aggregate(rows, rule, 2, pre, seed=0, start=start)
    torch.testing.assert_close(
        found.double(), aggregate(rows.double(), rule, 2, pre, seed=0, start=start), rtol=1e-6, atol=0
    )
    monkeypatch.setattr(library, "load", lambda: None)
    torch.testing.assert_close(found, aggregate(rows, rule, 2, pre, seed=0, start=start), rtol=1e-6, atol=0)


def test_krum_chooses_rightly_under_a_large_offset_and_one_huge_coordinate():
    for seed in range(20):
        rows = np.random.default_rng(seed).normal(size=(11, 300)).astype(np.float32) + 100_000
        rows[0, 0] = 1e30
        np.testing.assert_array_equal(aggregate(rows, "krum", 2), formulas.RULES["krum"](rows.astype(np.float64), 2))


def test_kernels_use_as_many_threads_as_torch_may_and_give_the_same_bits(compiled, monkeypatch):
    rows, call, used, found = torch.randn(8, 2**19), library.call, [], []
    monkeypatch.setattr(native, "usable_cores", lambda: 8)
    for threads in (1, 2):
        both = threading.Barrier(threads, timeout=30)  # of the four segments of a pass, that many run at once
        used.append(set())

        def meeting(*arguments, both=both):
            used[-1].add(threading.current_thread())
            both.wait()
            call(*arguments)

        monkeypatch.setattr(library, "call", meeting)
        with limited_threads(threads):
            found.append(aggregate(rows, "trimmed_mean", 1, "nnm"))
    assert (used[0], len(used[1])) == ({threading.current_thread()}, 2)
    assert torch.equal(*found)


@pytest.mark.parametrize("pre", [[], ["bucketing"], ["static_clip"], ["arc", "bucketing"], ["equalize"]], ids="+".join)
@pytest.mark.parametrize("rule", ["mean", "median", "trimmed_mean", "mean_around_median"])
def test_many_short_rows_need_no_square_matrix(monkeypatch, rule, pre):
    rows = torch.randn(601, 5, generator=torch.Generator().manual_seed(0)) + 1
    rows[0] = 1e30
    with monkeypatch.context() as patch:
        patch.setattr(points, "_MANY_POINTS", 10**6)
        expected = aggregate(rows, rule, 50, pre, seed=0)
    monkeypatch.setattr(np, "eye", lambda *_: pytest.fail("an identity was built"))
    monkeypatch.setattr(points.Basis, "_gram", lambda *_: pytest.fail("a Gram matrix was built"))
    torch.testing.assert_close(aggregate(rows, rule, 50, pre, seed=0), expected)
    rows[7] = torch.nan
    with pytest.raises(InputError, match="not finite: 7"):
        aggregate(rows, rule, 50, pre)


def test_distances(compiled):
    rows, centre = 1e30 * torch.randn(3, 1_000_003), 1e30 * torch.randn(1_000_003)
    torch.testing.assert_close(row_norms(rows, centre), (rows.double() - centre).norm(dim=1))
