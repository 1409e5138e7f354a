"""Robust rules against reference vectors and hand-worked cases."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from support import double
from support.rule_vectors import both_sources, centered_clipping, make_rows

import fedray
from fedray.core.layout import Layout
from fedray.core.updates import Updates
from fedray.policies.defenses.base import DEFENSES, ServerView
from fedray.policies.defenses.chain import ChainInputs, apply_chain


@both_sources
@pytest.mark.parametrize(
    "method",
    [
        "krum",
        "multi_krum",
        "median",
        "trimmed_mean",
        "centered_clipping",
        "bulyan",
        "geometric_median",
    ],
)
def test_reference_vectors(method, vectors):
    for case, inputs in vectors(method):
        result = fedray.defend(double(inputs["vectors"]), [{"kind": method, **case["params"]}])
        expected = case["expected"]
        np.testing.assert_allclose(result.aggregate, expected["vector"], atol=case["atol"], rtol=0)
        if "selected" in expected:
            assert result.accepted.nonzero().flatten().tolist() == expected["selected"]


def test_hand_worked_cases():
    rows = double([[3, 4], [0.3, 0.4], [0, 0], [-6, 8]])
    assert fedray.defend(rows, []).aggregate.tolist() == pytest.approx([-0.675, 3.1])
    assert fedray.defend(rows, ["clip"]).aggregate.tolist() == pytest.approx([0.075, 0.5])
    assert fedray.defend(rows, ["median"]).aggregate.tolist() == pytest.approx([0.15, 2.2])
    # With two neighbours the scores are 10, 5, 13, 25 and far more.
    points = double([[0], [1], [3], [6], [100]])
    assert fedray.defend(points, ["krum"]).aggregate.tolist() == [1]
    kept = fedray.defend(points, [{"kind": "multi_krum", "m": 3}])
    assert kept.rejected_by == [None, None, None, "multi_krum", "multi_krum"]


def over_rounds(stage, rounds, layout=None):
    chain, server = [DEFENSES.parse(stage)], ServerView(0, 1, layout)
    found, state = [], {}
    for rows in map(double, rounds):
        inputs = ChainInputs(server, rows.isfinite().all(dim=1))
        result, state = apply_chain(chain, Updates.fresh(rows), inputs, state)
        found.append(result.aggregate)
    return found


def test_centered_clipping_takes_the_median_distance_as_its_radius():
    first, second = make_rows(11, 2, 6), make_rows(12, 2, 6)
    distances, center = [], np.zeros(6)
    found = over_rounds("centered_clipping", [first, second])
    for rows, aggregate in zip([first, second], found, strict=True):
        distances += np.linalg.norm(rows - center, axis=1).tolist()
        center = centered_clipping(rows, np.median(distances), 3, center)["vector"]
        np.testing.assert_allclose(aggregate, center)


def test_centered_clipping_withstands_huge_updates_that_come_alone_and_first():
    arrivals = [1e30] * 3 + [2, 2, 2, 2, -1e30] * 20
    found = torch.cat(over_rounds("centered_clipping", [[[value]] for value in arrivals]))
    # The radius is a tenth of the smallest distance so far: 2, then 1.8.
    assert found[:5].tolist() == pytest.approx([0, 0, 0, 0.2, 0.38])
    assert 0 <= found.min() <= found.max() <= 2 and found[-1] > 1.8


def test_foolsgold_can_compare_the_last_layer_and_divide_by_the_count():
    layout = Layout({"hidden": (1, 2), "head": (1, 3), "bias": (1,)})
    # The last two clients agree in the head alone.
    rows = [[0, 0, 3, 0, 0, 0], [0, 0, 0, 6, 0, 0], [900, 0, 0, 0, 1, 90], [0, 900, 0, 0, 1, -90]]
    last = {"kind": "foolsgold", "compare": "last_layer"}
    for stage, expected in [
        ("foolsgold", np.mean(rows, axis=0)),
        (last, [0, 0, 1.5, 3, 0, 0]),
        (last | {"divide_by": "count"}, [0, 0, 0.75, 1.5, 0, 0]),
    ]:
        np.testing.assert_allclose(over_rounds(stage, [rows], layout)[0], expected)


@given(st.integers(3, 12), st.integers(1, 40_000), st.integers(0, 99))
def test_order_statistics_match_numpy_and_scipy(count, size, seed):
    rows = np.random.default_rng(seed).standard_normal((count, size))
    np.testing.assert_allclose(fedray.defend(rows, ["median"]).aggregate, np.median(rows, axis=0))
    trimmed = fedray.defend(rows, [{"kind": "trimmed_mean", "f": 1}]).aggregate
    np.testing.assert_allclose(trimmed, stats.trim_mean(rows, 1.01 / count), atol=1e-12)


@pytest.mark.parametrize(("to", "left"), [("update", 0.25), ("sum", 0.0625), ("aggregate", 1.0)])
def test_noise_has_the_stated_deviation(to, left):
    chain = [{"kind": "clip", "bound": 3}, {"kind": "noise", "sigma": 0.5, "to": to}]
    noise = fedray.defend(torch.zeros(16, 50_000), chain).aggregate
    assert noise.std().item() == pytest.approx(1.5 * left, rel=0.02)


def picked_by_repeated_krum(rows, f):
    """In whole numbers, so that ties are exact."""
    rows, picked = rows.astype(np.int64).astype(object), []
    distances, left = ((rows[:, None] - rows[None]) ** 2).sum(axis=2), list(range(len(rows)))
    while len(left) > 2 * f:
        neighbours = max(1, len(left) - f - 2)
        scores = [sum(sorted(distances[row, left])[1 : neighbours + 1]) for row in left]
        picked.append(left.pop(scores.index(min(scores))))
    return sorted(picked)


@given(st.integers(0, 6), st.integers(0, 20), st.integers(2, 50), st.integers(0, 99))
def test_bulyan_picks_as_repeated_krum_does_among_ties_and_huge_updates(f, more, spread, seed):
    rows = np.random.default_rng(seed).integers(spread, size=(4 * f + 3 + more, 3))
    rows[1 : f + 1] = (rows[1 : f + 1] + 1) * 2**40 if seed % 2 else rows[0]
    accepted = fedray.defend(torch.tensor(rows).double(), [{"kind": "bulyan", "f": f}]).accepted
    assert accepted.nonzero().flatten().tolist() == picked_by_repeated_krum(rows, f)
