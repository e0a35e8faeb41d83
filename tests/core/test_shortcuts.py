"""Work that the defences skip, and that must change nothing."""

import tracemalloc

import numpy as np
import pytest
import torch

import steadfed
from steadfed_core.defences import points


@pytest.mark.parametrize("rule", ["median", "trimmed_mean", "mean"])
def test_a_rule_without_distances_builds_nothing_that_is_n_by_n(rule):
    vectors = torch.randn(3000, 8, generator=torch.Generator().manual_seed(0))
    steadfed.aggregate(vectors[:5], rule, f=1)
    tracemalloc.start()
    steadfed.aggregate(vectors, rule, f=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < len(vectors) ** 2


def test_equal_rows_give_the_same_gram_matrix_and_nearly_equal_ones_stay_apart(monkeypatch):
    rows = torch.randn(9, 20_000, generator=torch.Generator().manual_seed(0))
    rows[5:] = rows[4]
    rows[8, 1] += 1  # in no column that is probed
    assert points._repeats(rows) == {5: 4, 6: 4, 7: 4}
    found = points.Basis(rows, None).gram
    monkeypatch.setattr(points, "_repeats", lambda _rows: {})
    assert np.array_equal(found, points.Basis(rows, None).gram)
