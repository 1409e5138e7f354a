"""Poisoning with adversarial examples."""

import pytest
import torch
from support import attackers, in_process, simulate, tiny

from fedray.policies.attacks.perturbations import carlini_wagner, gradient_ascent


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


def test_a_poisoned_cell_forks_from_its_clean_twin():
    groups = attackers({"kind": "fgsm", "labels": "predicted"}, {"count": 6}, rounds="3-")
    study = in_process.sweep(tiny(sweep={"attackers": {"none": [], "fgsm": groups}}))
    assert study.cells[1]["twin"] == 0 and study.runs[1].summary["shared_rounds"] == 2
    assert study.runs[1].final == simulate(tiny(attackers=groups)).final
