"""Seeded inputs for the robust rules, with expected values from plain code and libraries.

Nothing here uses fedray. The cases have the form that `support.reference` returns.
"""

import math

import numpy as np
import pytest
from scipy import optimize, stats
from scipy.spatial.distance import cdist
from sklearn.cluster import HDBSCAN

from support import reference

SHAPES = [(7, 1, 4), (11, 2, 6), (12, 2, 3), (15, 3, 9), (20, 4, 5), (24, 5, 12)]
"""Updates, outliers among them, and coordinates."""


def make_rows(count, outliers, size):
    """A cloud whose outliers lie at several distances, in random places of the arrival order."""
    rng = np.random.default_rng([count, size])
    rows = rng.normal(rng.normal(size=size), rng.uniform(0.5, 1.5, (count, 1)))
    rows[:outliers] += (
        rng.normal(size=(outliers, size)) * 2.0 ** np.arange(1, outliers + 1)[:, None]
    )
    return rng.permutation(rows)


def krum_ranking(rows, neighbours):
    def score(i):
        squares = [math.dist(rows[i], other) ** 2 for j, other in enumerate(rows) if j != i]
        return sum(sorted(squares)[:neighbours])

    return sorted(range(len(rows)), key=score)


def multi_krum(rows, f, m=None):
    selected = sorted(krum_ranking(rows, len(rows) - f - 2)[: m or len(rows) - f])
    return {"vector": rows[selected].mean(axis=0), "selected": selected}


def bulyan(rows, f):
    left, selected = list(range(len(rows))), []
    while len(selected) < len(rows) - 2 * f:
        selected.append(left.pop(krum_ranking(rows[left], max(1, len(left) - f - 2))[0]))
    vector = []
    for column in rows[selected].T:
        closest = np.argsort(np.abs(column - np.median(column)))[: len(rows) - 4 * f]
        vector.append(column[closest].mean())
    return {"vector": vector, "selected": sorted(selected)}


def centered_clipping(rows, tau, iterations, center):
    point = np.array(center)
    for _ in range(iterations):
        pulls = [(row - point) * min(1, tau / math.dist(row, point)) for row in rows]
        point = point + sum(pulls) / len(rows)
    return {"vector": point}


def geometric_median(rows, converged=False, iterations=4, nu=0.0, init="median"):
    if converged:
        # The unit vectors towards the rows cancel at the minimum.
        def pull(point):
            return sum((row - point) / math.dist(row, point) for row in rows)

        start = optimize.minimize(lambda point: cdist([point], rows).sum(), rows.mean(axis=0)).x
        return {"vector": optimize.root(pull, start, tol=1e-13).x}
    point = getattr(np, init)(rows, axis=0)
    for _ in range(iterations):
        point = np.average(rows, 0, [1 / max(nu, math.dist(row, point)) for row in rows])
    return {"vector": point}


def nnm(rows, f):
    return {"vectors": rows[cdist(rows, rows).argsort()[:, : len(rows) - f]].mean(axis=1)}


def flame_admitted(rows):
    options = {"min_samples": 2, "allow_single_cluster": True, "copy": True}
    clusters = HDBSCAN(len(rows) // 2 + 1, metric="precomputed", **options)
    return {
        "selected": np.flatnonzero(clusters.fit_predict(cdist(rows, rows, "cosine")) == 0).tolist()
    }


def alie(rows, n, f, ddof):
    z = stats.norm.ppf((n - f - (n // 2 + 1 - f)) / (n - f))
    return {"vector": rows.mean(axis=0) - z * rows.std(axis=0, ddof=ddof)}


RULES = {
    "krum": lambda rows, f: multi_krum(rows, f, 1),
    "multi_krum": multi_krum,
    "median": lambda rows: {"vector": np.median(rows, axis=0)},
    "trimmed_mean": lambda rows, f: {"vector": stats.trim_mean(rows, (f + 0.5) / len(rows))},
    "bulyan": bulyan,
    "centered_clipping": centered_clipping,
    "geometric_median": geometric_median,
    "nnm": nnm,
    "flame_admitted": flame_admitted,
    "alie": alie,
    "ipm": lambda rows, epsilon: {"vector": -epsilon * rows.mean(axis=0)},
}


def settings_to_try(method, rows, f):
    size = rows.shape[1]
    return {
        "multi_krum": [{"f": f}, {"f": f, "m": 3}],
        "median": [{}],
        "centered_clipping": [
            {"tau": 2.0, "iterations": 1, "center": [0.0] * size},
            {"tau": 3.0, "iterations": 3, "center": np.linspace(-1, 1, size).tolist()},
        ],
        "geometric_median": [
            {},
            {"converged": True},
            {"iterations": 3, "nu": 2.0, "init": "mean"},
        ],
        "flame_admitted": [{}],
        "alie": [{"n": len(rows) + 2 * f, "f": 2 * f, "ddof": ddof} for ddof in (0, 1)],
        "ipm": [{"epsilon": 0.1}, {"epsilon": 7}],
    }.get(method, [{"f": f}])


def server_optimizer_cases(method):
    """Algorithm 2 of Reddi et al., one coordinate at a time."""
    rng = np.random.default_rng(5)
    rounds, initial, counts = rng.normal(0, 0.1, (6, 3, 4)), rng.normal(size=4), [5, 20, 11]
    for eta, beta1, beta2, tau in [(0.01, 0.9, 0.99, 0.001), (0.3, 0.0, 0.5, 0.2)]:
        models = np.zeros((len(rounds), len(initial)))
        for j, weight in enumerate(initial):
            m, v = 0.0, tau**2
            for t, rows in enumerate(rounds):
                delta = np.dot(counts, rows[:, j]) / sum(counts)
                m = beta1 * m + (1 - beta1) * delta
                v = beta2 * v + (1 - beta2) * delta**2 if method == "fedadam" else v + delta**2
                models[t, j] = weight = weight + eta * m / (math.sqrt(v) + tau)
        params = {"eta": eta, "beta1": beta1, "beta2": beta2, "tau": tau}
        case = {"params": params, "expected": {"vectors": models}, "atol": 1e-12}
        yield case, {"initial": initial, "rounds": rounds, "num_examples": counts}


def own(method):
    if method in ("fedadam", "fedadagrad"):
        return list(server_optimizer_cases(method))
    cases = []
    for count, f, size in SHAPES:
        rows = make_rows(count, f, size)
        for params in settings_to_try(method, rows, f):
            atol = 1e-7 if params.get("converged") else 1e-11
            case = {"params": params, "expected": RULES[method](rows, **params), "atol": atol}
            cases.append((case, {"vectors": rows}))
    return cases


both_sources = pytest.mark.parametrize("vectors", [own, reference])
"""Runs a test on these vectors, and on those of other libraries where FEDRAY_DATA has them."""
