"""Regression on a table."""

from pathlib import Path

import numpy as np
import pytest
import torch
from support import attackers, in_process, set_up, simulate
from support.tables import scenario, task_of, write

import fedray
from fedray import InputError
from fedray.config.search import favours_attacker

X = np.random.default_rng(0).normal(size=600).round(2)


def regression(**more):
    return scenario(write({"x": X, "y": (100 + 30 * X).round()}), task="regression") | more


def test_regression_metrics_on_a_hand_worked_case():
    Path("test.csv").write_text("x,y\n5,10\n6,20\n7,60\n")
    task = task_of({"x": [1, 2], "y": [10, 30]}, task="regression", test_path="test.csv")
    labels = torch.tensor(task.splits["test"].labels)
    assert labels.tolist() == [-1, 0, 4] and task.classes == ["y"]
    # The predictions are 20, 20 and 40, so the errors are 10, 0 and -20.
    scores = task.score(torch.tensor([[0.0], [0.0], [2.0]]), labels)
    expected = {"r2": 1 - 500 / 1400, "rmse": (500 / 3) ** 0.5, "mae": 10, "loss": 5 / 36}
    assert scores == pytest.approx(expected)


@pytest.mark.parametrize("seed", range(3))
def test_regression_learns(seed):
    final = simulate(regression(seed=seed)).final
    assert final["r2"] > 0.95 and final["mae"] <= final["rmse"] < 7


def test_regression_trains_alike_stacked_and_one_by_one():
    stacked, plain = (
        simulate(regression(rounds=3, train={"path": path})) for path in ("stacked", "one_by_one")
    )
    np.testing.assert_allclose(stacked.versions[-1], plain.versions[-1], atol=1e-5)


def test_regression_under_attack_and_defense():
    mirrored = simulate(regression(attackers=attackers("label_flip", {"count": 20})))
    # Predicting -y for y makes each error twice the distance from the mean.
    assert mirrored.final["r2"] == pytest.approx(-3, abs=0.3)
    flips = attackers(
        {"kind": "sign_flip", "scale": 10}, start_when={"metric": "rmse", "below": 20}
    )
    attacked = regression(attackers=flips, train={"lr": 0.1, "epochs": 2})
    assert simulate(attacked).final["r2"] < 0.5
    assert simulate(attacked | {"defense": ["median"]}).final["r2"] > 0.95
    assert favours_attacker("rmse") and favours_attacker("mae") and not favours_attacker("r2")


@pytest.mark.parametrize(
    ("change", "says"),
    [
        ("clients.partition=dirichlet", "needs one class a row"),
        ("clients.partition=shards", "needs one class a row"),
        ("backdoor={kind: columns, values: {x: 9}}", "one class a row"),
    ],
)
def test_regression_refuses_what_needs_classes(change, says):
    with pytest.raises(InputError, match=says):
        set_up(regression(), change)


def test_a_regression_study_prints_and_draws_its_errors():
    sweep = {"defense": [[], ["median"]]}
    study = in_process.sweep(regression(rounds=3, sweep=sweep, resources={"actors": 1}), "study")
    assert {"r2", "rmse", "mae"} <= set(study.results)
    for path, names in (
        (study.path, ["rmse.csv", "r2-curves.svg"]),
        (study.runs[0].path, ["errors.svg"]),
    ):
        fedray.report(path)
        assert all((path / "report" / name).exists() for name in names)
