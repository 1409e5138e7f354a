"""Poisoning with adversarial examples."""

import numpy as np
import pytest
import torch
from support import attackers, in_process, play, set_up, simulate, tiny

from fedray.policies.attacks.perturbations import carlini_wagner, gradient_ascent
from fedray.runs.key import run_key


def test_steps_and_margins_by_hand():
    images, slopes = torch.tensor([[0.5, 0.98, 0.5]]), torch.tensor([2.0, 3.0, -1.0])
    stepped = gradient_ascent(lambda x: x @ slopes, images, images, epsilon=0.1, step=0.04, steps=4)
    torch.testing.assert_close(stepped, torch.tensor([[0.6, 1.0, 0.4]]))
    # (x - 0.5)^2 + 0.2 x max(x - 0.1, 0) is least at 0.4.
    found = carlini_wagner(
        lambda x: torch.cat([x, 0 * x + 0.1], 1), images[:, :1], torch.tensor([0]), 0.2, 300, 0.01
    )
    assert found.item() == pytest.approx(0.4, abs=0.002)


def test_poison_with_no_strength_and_true_labels_is_the_clean_run():
    run = tiny(train={"path": "one_by_one"})
    poisoned = simulate(run | {"attackers": attackers({"kind": "fgsm", "epsilon": 0})})
    assert poisoned.updates.attack.notna().any() and poisoned.bits == simulate(run).bits


def test_a_surrogate_from_the_attackers_rows_knows_only_their_classes():
    clients, attack = {"count": 10, "partition": "sorted"}, {"kind": "fgsm", "epsilon": 0}
    scenario = tiny(clients=clients, attackers=attackers(attack, {"ids": [0, 1]}))
    setup = set_up(scenario | {"surrogate": {"rows": "attackers", "rounds": 20}})
    own = np.concatenate([setup.population.rows_of(client) for client in (0, 1)])
    surrogate = setup.pretraining["surrogate"]
    assert surrogate.population.rows_of(0).tolist() == sorted(own)
    assert 0.15 < play(surrogate).final["accuracy"] < 0.3
    other = set_up(
        scenario | {"surrogate": {"rows": "attackers", "rounds": 20}}, "attackers.0.clients.ids=[2]"
    )
    assert run_key(other.pretraining["surrogate"]) != run_key(surrogate)


def test_the_surrogates_scores_are_those_of_the_labels_that_it_gave_the_poison():
    attack = {"kind": "fgsm", "epsilon": 0.1, "labels": "predicted"}
    outcome = simulate(tiny(attackers=attackers(attack, {"ids": [3]}), protocol="sync"))
    setup, final = outcome.simulation.setup, outcome.final
    crafted = outcome.simulation.scheduler.states[3]["attacks"]["fgsm"]
    clean, true = setup.task.batch(setup.task.splits["train"], setup.population.rows_of(3))
    right = (crafted["labels"] == true.numpy()).mean()
    assert final["surrogate_accuracy_poisoned"] == pytest.approx(right)
    assert final["surrogate_accuracy_clean"] > right + 0.1
    assert final["poisoned_distance"] == pytest.approx(
        np.abs(crafted["inputs"] - clean.numpy()).mean()
    )


def test_a_poisoned_cell_forks_from_its_clean_twin():
    groups = attackers({"kind": "fgsm", "labels": "predicted"}, {"count": 6}, rounds="3-")
    study = in_process.sweep(tiny(sweep={"attackers": {"none": [], "fgsm": groups}}))
    assert study.cells[1]["twin"] == 0 and study.runs[1].summary["shared_rounds"] == 2
    assert study.runs[1].final == simulate(tiny(attackers=groups)).final
