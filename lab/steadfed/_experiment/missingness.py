"""Whether a column's being missing says something about the target."""

import math
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from steadfed._experiment.site_tables import SiteTables
from steadfed_worker.data.summaries import Sites
from steadfed_worker.data.table import Table

_DEVIATIONS = 5.0  # above what chance gives


def tells_of_target(tests: Iterable[tuple[float, int]]) -> bool:
    tests = list(tests)
    statistic, freedom = sum(test[0] for test in tests), sum(test[1] for test in tests)
    return bool(statistic > freedom + _DEVIATIONS * math.sqrt(2 * freedom))


def tests_by_site(sites: SiteTables, name: str, target: str, *, regression: bool) -> list[tuple[float, int]]:
    """Within each site, since a column that one site never fills in only says which site a row is from."""

    def tests(table: Table, parts: Sites) -> list[tuple[float, int]]:
        missing = np.isnan(table.numbers(name))
        if regression:
            return [_chi_squared(missing[part], _terciles(table.numbers(target)[part])) for part in parts]
        labels = np.array(table.labels(target), dtype=str)
        return [_chi_squared(missing[part], labels[part]) for part in parts]

    return list(sites.ask(tests).values())


def _terciles(values: NDArray[np.float64]) -> NDArray[np.intp]:
    return np.searchsorted(np.quantile(values, [1 / 3, 2 / 3]), values)


def _chi_squared(missing: NDArray[np.bool_], groups: NDArray[np.generic]) -> tuple[float, int]:
    """Pearson's statistic for independence, and its degrees of freedom."""
    share, index = float(missing.mean()), np.unique(groups, return_inverse=True)[1]
    if share in (0, 1):
        return 0.0, 0
    sizes = np.bincount(index)
    apart = (np.bincount(index, missing) - share * sizes) ** 2 / sizes
    return float(apart.sum()) / (share * (1 - share)), len(sizes) - 1
