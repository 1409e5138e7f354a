"""Rules and attacks against reference vectors, direct formulas and their properties."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.cluster import HDBSCAN
from support import double, reference, simulate, tiny

import fedray
from fedray.core.updates import Updates
from fedray.policies.attack import ATTACKS, UploadView
from fedray.policies.defenses.neighbourhoods import Nnm, OneCenter, OneMean

VIEW = UploadView(np.random.default_rng(0), updates=10, attackers=2, leverage=0.1)
F = 2
BOUNDED = [
    *([{"kind": kind, "f": F}] for kind in ("krum", "multi_krum", "trimmed_mean", "bulyan")),
    *([{"kind": kind, "f": F}] for kind in ("ios", "one_center", "one_mean")),
    ["median"],
    [{"kind": "nnm", "f": F}, "median"],
    [{"kind": "geometric_median", "converged": True}],
    [{"kind": "centered_clipping", "tau": 1}],
    [{"kind": "flame", "sigma": 0}],
    ["fltrust"],
    ["aflguard"],
    ["clip"],
]
seeds = st.integers(0, 10_000)


def cloud(seed, count=11, size=6):
    return double(1 + 0.3 * np.random.default_rng(seed).standard_normal((count, size)))


def defend(rows, chain):
    return fedray.defend(rows, chain, trusted=torch.ones_like(rows[0]))


def forge(seen, kind, **parameters):
    return ATTACKS.parse({"kind": kind, **parameters}).forge(seen, VIEW)


def test_reference_mixing_and_clustering():
    for case, inputs in reference("nnm"):
        mixed = Nnm(**case["params"]).transform(Updates.fresh(double(inputs["vectors"])), None)
        np.testing.assert_allclose(mixed, case["expected"]["vectors"], atol=case["atol"], rtol=0)
    for case, inputs in reference("flame_admitted"):
        accepted = fedray.defend(double(inputs["vectors"]), ["flame"]).accepted
        assert accepted.nonzero().flatten().tolist() == case["expected"]["selected"]


@pytest.mark.parametrize("method", ["alie", "ipm"])
def test_reference_attacks(method):
    for case, inputs in reference(method):
        forged = forge(double(inputs["vectors"]), method, **case["params"])
        np.testing.assert_allclose(forged, case["expected"]["vector"], atol=case["atol"], rtol=0)


@pytest.mark.parametrize("chain", [*BOUNDED, ["geometric_median"], ["rlr"], ["foolsgold"]], ids=str)
@given(seed=seeds)
def test_the_order_of_arrival_does_not_matter(chain, seed):
    rows, order = (
        cloud(seed, size=40) - 0.9 * (chain == ["foolsgold"]),
        np.random.default_rng(seed).permutation(11),
    )
    if chain[0] == {"kind": "bulyan", "f": F}:
        # Its last picks are exact ties unless f > 2.
        rows, order, chain = (
            cloud(seed, 15),
            np.random.default_rng(seed).permutation(15),
            [{"kind": "bulyan", "f": 3}],
        )
    plain, shuffled = defend(rows, chain), defend(rows[order], chain)
    np.testing.assert_allclose(shuffled.aggregate, plain.aggregate, atol=1e-7)
    assert torch.equal(shuffled.accepted, plain.accepted[order])


@pytest.mark.parametrize("chain", [*BOUNDED, ["bucketing", "median"]], ids=str)
@given(seed=seeds, power=st.integers(-3, 30), collude=st.booleans())
def test_f_arbitrary_updates_move_the_result_only_so_far(chain, seed, power, collude):
    rows, rng = cloud(seed).float(), np.random.default_rng(seed)
    bad = rng.standard_normal((1 if collude else F, 6)) * 10.0**power
    rows[rng.choice(11, F, replace=False)] = torch.tensor(bad).float()
    assert (defend(rows, chain).aggregate - 1).norm() < 3


@given(seed=seeds, count=st.integers(4, 12))
def test_flame_against_hdbscan_and_its_formula(seed, count):
    rng = np.random.default_rng(seed)
    rows, model = (
        rng.standard_normal((count, 5)) * rng.uniform(0.1, 3, (count, 1)),
        rng.standard_normal(5),
    )
    units = (rows + model) / np.linalg.norm(rows + model, axis=1, keepdims=True)
    options = {"min_samples": 2, "allow_single_cluster": True, "copy": True}
    clusters = HDBSCAN(count // 2 + 1, metric="precomputed", **options)
    admitted = clusters.fit_predict(np.maximum(1 - units @ units.T, 0)) == 0
    norms = np.linalg.norm(rows, axis=1)
    expected = (rows * np.minimum(1, np.median(norms) / norms)[:, None])[admitted].mean(axis=0)
    found = fedray.defend(double(rows), [{"kind": "flame", "sigma": 0}], model=double(model))
    assert found.accepted.tolist() == admitted.tolist()
    np.testing.assert_allclose(found.aggregate, expected)


@given(seed=seeds)
def test_ios_against_its_definition(seed):
    left = rows = cloud(seed).numpy()
    for _ in range(3):
        left = np.delete(left, np.linalg.norm(left - left.mean(axis=0), axis=1).argmax(), axis=0)
    np.testing.assert_allclose(
        fedray.defend(rows, [{"kind": "ios", "f": 3}]).aggregate, left.mean(0)
    )


def test_hand_worked_rules():
    # The three nearest to 0.25 have radius 2.25 and squares 5.125; those to 12 have 2 and 8.
    line = double([[0], [0.25], [2.5], [10], [12], [14]])
    rows = Updates.fresh(line)
    assert OneMean(f=3).keep(rows, None).tolist() == [True] * 3 + [False] * 3
    assert OneCenter(f=3).keep(rows, None).tolist() == [False] * 3 + [True] * 3

    rows, own = double([[3, 4], [0, 10], [-1, 0]]), double([2, 0])
    trusted = fedray.defend(rows, ["fltrust"], trusted=own)
    assert trusted.aggregate.tolist() == pytest.approx([1.2, 1.6])
    assert fedray.defend(rows, ["aflguard"], trusted=own).accepted.tolist() == [False, False, True]

    votes = double([[1, 1], [2, -1], [3, 6]])
    assert fedray.defend(votes, [{"kind": "rlr", "theta": 3}]).aggregate.tolist() == pytest.approx(
        [2, -2]
    )
    sybils = fedray.defend(double([[1, 0, 0], [0, 1, 0], [0, 0, 5], [0, 0, 7]]), ["foolsgold"])
    assert sybils.aggregate.tolist() == [0.5, 0.5, 0]


def test_a_filter_after_bucketing_rejects_the_whole_bucket():
    rows = cloud(0, 10)
    rows[3] = 100
    result = fedray.defend(rows, ["bucketing", "multi_krum"])
    assert not result.accepted[3] and result.accepted.sum() == 8
    np.testing.assert_allclose(result.aggregate, rows[result.accepted].mean(dim=0))
    with pytest.raises(fedray.InputError, match="already merged"):
        fedray.defend(rows, ["bucketing", "foolsgold"])


@pytest.mark.parametrize("direction", ["std", "unit", "sign"])
@given(seed=seeds)
def test_min_max_and_min_sum_reach_their_constraints(direction, seed):
    seen = cloud(seed)
    between = torch.cdist(seen, seen)
    farthest = (forge(seen, "min_max", direction=direction) - seen).norm(dim=1).max()
    assert farthest == pytest.approx(between.max())
    forged = forge(seen, "min_sum", direction=direction)
    assert (forged - seen).square().sum() == pytest.approx(between.square().sum(dim=1).max())
    assert (forged < seen.mean(dim=0)).all()


def test_fang_lands_where_its_paper_says():
    seen = cloud(0, 8, 50) - 1
    mean, low, high = seen.mean(dim=0), seen.amin(dim=0), seen.amax(dim=0)
    beyond = forge(seen, "fang")
    assert torch.where(
        mean > 0, (2 * low <= beyond) & (beyond <= low), (high <= beyond) & (beyond <= 2 * high)
    ).all()
    chosen = forge(seen, "fang", against="krum")
    assert torch.equal(chosen.sign(), -mean.sign())
    for scale, picked in ((1, True), (2, False)):
        rows = torch.cat([seen, scale * chosen.expand(2, -1)])
        assert fedray.defend(rows, [{"kind": "krum", "f": 2}]).accepted[8:].any() == picked


@pytest.mark.parametrize("rule", ["flame", "fltrust", "foolsgold", "geometric_median", "rlr"])
def test_zero_updates_divide_by_nothing(rule):
    data = {"kind": "digits", "trusted_fraction": 0.05}
    outcome = simulate(tiny(data=data, train={"lr": 0}, defense=[rule]))
    assert outcome.simulation.diverged is None
    np.testing.assert_array_equal(outcome.versions[-1], outcome.versions[0])
