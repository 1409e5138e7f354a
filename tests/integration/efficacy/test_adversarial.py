"""Adversarial examples fool the attacker's surrogate model."""

import numpy as np
import pytest
from support import attackers, simulate
from support.phantoms import cardiac_scenario


@pytest.mark.parametrize("kind", ["fgsm", "pgd", "cw"])
def test_poisoned_images_stay_in_bounds_and_fool_the_surrogate(hearts, kind):
    attack = {"kind": kind, "labels": "predicted"} | ({"epsilon": 0.15} if kind != "cw" else {})
    groups = attackers(attack, {"ids": [1]})
    simulation = simulate(
        cardiac_scenario(hearts, attackers=groups, surrogate={"rounds": 4})
    ).simulation
    train, rows = simulation.setup.task.splits["train"], simulation.setup.population.rows_of(1)
    poisoned = simulation.scheduler.states[1]["attacks"][kind]
    change = np.abs(poisoned["inputs"] - train.inputs[rows]).max()
    assert poisoned["inputs"].min() >= 0 and poisoned["inputs"].max() <= 1
    assert change > 0 if kind == "cw" else change == pytest.approx(0.15, abs=1e-6)

    clean = attackers({"kind": "fgsm", "epsilon": 0, "labels": "predicted"}, {"ids": [1]})
    scheduler = simulate(
        cardiac_scenario(hearts, attackers=clean, surrogate={"rounds": 4})
    ).simulation.scheduler
    before = scheduler.states[1]["attacks"]["fgsm"]["labels"] != train.labels[rows]
    assert (poisoned["labels"] != train.labels[rows]).mean() > before.mean() + 0.02
