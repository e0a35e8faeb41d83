"""The defences as their definitions read, in float64, with no shortcuts."""

import statistics
from itertools import combinations

import numpy as np
from scipy.optimize import minimize


def distances(v):
    return np.linalg.norm(v[:, None] - v[None], axis=2)


def clip(v, radius):
    length = np.linalg.norm(v)
    return v if length <= radius else v * radius / length


def krum_order(v, f):
    n = len(v)
    return np.argsort([sum(sorted(np.delete(distances(v)[i], i) ** 2)[: n - f - 1]) for i in range(n)])


def mda(v, f):
    d = distances(v)
    subsets = map(list, combinations(range(len(v)), len(v) - f))
    return v[min(subsets, key=lambda s: (d[np.ix_(s, s)].max(), (d[np.ix_(s, s)] ** 2).sum()))].mean(0)


def geometric_median(v, f):
    def slope(z):
        return ((z - v) / np.maximum(np.linalg.norm(z - v, axis=1, keepdims=True), 1e-300)).sum(0)

    def cost(z):
        return np.linalg.norm(z - v, axis=1).sum()

    return min([minimize(cost, v.mean(0), jac=slope, tol=1e-12).x, *v], key=cost)


def centered_clip(v, f, tau=None, start=None):
    z = np.zeros(v.shape[1]) if start is None else start
    for _ in range(3):
        radius = tau or sorted(np.linalg.norm(v - z, axis=1))[(len(v) - 1) // 2]
        z = z + np.mean([clip(row - z, radius) for row in v], axis=0)
    return z


def mean_around_median(v, f):
    v = np.sort(v, axis=0)
    nearest = np.argsort(np.abs(v - np.median(v, axis=0)), axis=0, kind="stable")[: len(v) - f]
    return np.take_along_axis(v, nearest, axis=0).mean(0)


def bulyan(v, f):
    left, picked = list(v), []
    while len(picked) < len(v) - 2 * f:
        picked.append(left.pop(krum_order(np.array(left), f)[0]))
    return mean_around_median(np.array(picked), 2 * f)


def top_direction(v, weights):
    """Of the weighted covariance, as (eigenvalue, eigenvector)."""
    centred = (v - np.average(v, axis=0, weights=weights)) * np.sqrt(weights / weights.sum())[:, None]
    _, values, directions = np.linalg.svd(centred, full_matrices=False)
    return values[0] ** 2, directions[0]


def caf(v, f):
    weights, seen = np.ones(len(v)), [(np.inf, v.mean(0))]
    while weights.sum() > len(v) - 2 * f:
        mean, (value, direction) = np.average(v, axis=0, weights=weights), top_direction(v, weights)
        seen.append((value, mean))
        t = ((v - mean) @ direction) ** 2 * (weights > 0)
        weights = weights * (1 - t / t.max()) if t.max() > 1e-24 else 0 * weights
    return min(seen, key=lambda pair: pair[0])[1]


def smea(v, f):
    subsets = (v[list(subset)] for subset in combinations(range(len(v)), len(v) - f))
    return min(subsets, key=lambda rows: top_direction(rows, np.ones(len(rows)))[0]).mean(0)


RULES = {
    "mean": lambda v, f: v.mean(0),
    "median": lambda v, f: np.median(v, axis=0),
    "trimmed_mean": lambda v, f: np.sort(v, axis=0)[f : len(v) - f].mean(0),
    "krum": lambda v, f: v[krum_order(v, f)[0]],
    "multi_krum": lambda v, f: v[krum_order(v, f)[: len(v) - f]].mean(0),
    "mda": mda,
    "geometric_median": geometric_median,
    "centered_clip": centered_clip,
    "mean_around_median": mean_around_median,
    "caf": caf,
    "smea": smea,
}


def nnm(v, f):
    return np.array([v[np.argsort(row)[: len(v) - f]].mean(0) for row in distances(v)])


def arc(v, f):
    n = len(v)
    radius = sorted(np.linalg.norm(v, axis=1), reverse=True)[int(2 * f / n * (n - f))]
    return np.array([clip(row, radius) for row in v])


def equalize(v, f):
    norms = np.linalg.norm(v, axis=1, keepdims=True)
    return v / norms * statistics.median_low(norms.ravel())


PRE = {"equalize": equalize, "nnm": nnm, "arc": arc, "static_clip": lambda v, f: np.array([clip(row, 2) for row in v])}
