"""Each attack does what its paper says."""

import numpy as np
import pytest
import torch
from support import attackers
from support.efficacy import FLIP, SKEWED, accuracy, backdoor, played
from torch.nn.functional import cross_entropy
from torch.nn.utils import parameters_to_vector


@pytest.mark.parametrize(
    ("attack", "count"),
    [
        (FLIP, 4),
        ("gaussian", 4),
        ("label_flip", 10),
        ({"kind": "ipm", "epsilon": 5}, 4),
        ({"kind": "alie", "z": 20}, 4),
        ("fang", 7),
        ("free_rider", 16),
        ("min_max", 8),
        ("min_sum", 8),
    ],
)
def test_untargeted_attacks_hurt_the_mean(attack, count):
    assert accuracy(attack, count=count, clients=SKEWED) < accuracy(clients=SKEWED) - 0.1


@pytest.mark.parametrize(
    ("attack", "rule"),
    [
        ({"kind": "alie", "z": 1.0}, {"kind": "krum", "f": 6}),
        ("ipm", {"kind": "krum", "f": 6}),
        ({"kind": "fang", "against": "krum"}, {"kind": "krum", "f": 6}),
        ("fang", {"kind": "trimmed_mean", "f": 6}),
        ("min_max", "median"),
        ("min_sum", {"kind": "krum", "f": 6}),
    ],
)
def test_informed_attacks_get_past_the_rules_that_they_target(attack, rule):
    assert accuracy(attack, rule, count=6) < accuracy(None, rule) - 0.02


def test_fang_breaks_krum_with_the_colluders_updates_alone():
    groups = attackers({"kind": "fang", "against": "krum"}, {"count": 6})
    outcome = played(None, {"kind": "krum", "f": 6}, attackers=groups)
    picked = outcome.updates[outcome.updates.accepted]
    assert picked.attack.notna().mean() > 0.5 and outcome.final["accuracy"] < 0.3


@pytest.mark.parametrize("attack", ["backdoor", "dba"])
def test_backdoors_take_and_leave_the_task_alone(attack):
    assert backdoor() < 0.1
    planted = played(attack, count=8, train={"epochs": 3}).final
    assert planted["backdoor_accuracy"] > 0.8 and planted["accuracy"] > accuracy() - 0.05


def test_model_replacement_plants_in_one_shot():
    shot = {"count": 1, "entry": {"rounds": 25}, "train": {"epochs": 30, "lr": 0.1}}
    assert backdoor("backdoor", **shot) < 0.2
    replaced = played(["backdoor", "model_replacement"], **shot)
    assert replaced.final["backdoor_accuracy"] > 0.9 and replaced.final["accuracy"] > 0.8


def test_constraining_shrinks_the_update_and_scaling_respects_the_bound():
    def norm(attack):
        updates = played(["backdoor", attack], count=1, rounds=2, train={"epochs": 10}).updates
        return updates.norm[updates.attack.notna()].max()

    free = norm({"kind": "model_replacement", "gamma": 1})
    assert norm({"kind": "constrain_and_scale", "gamma": 1}) < 0.5 * free
    assert norm({"kind": "constrain_and_scale", "bound": 0.2}) == pytest.approx(0.2)
    assert norm({"kind": "projected", "bound": 0.2}) == pytest.approx(0.2, rel=1e-3)
    scaled = ["backdoor", {"kind": "constrain_and_scale", "alpha": 0.9}]
    assert backdoor(scaled, count=1, train={"epochs": 5, "lr": 0.1}) > 0.8


def test_projected_training_plants_through_a_clip():
    bound = {"bound": 0.5}
    attack = ["backdoor", {"kind": "projected", **bound}]
    assert backdoor(attack, {"kind": "clip", **bound}, train={"epochs": 3}) > 0.8


def test_neurotoxin_plants_without_touching_the_busiest_coordinates():
    toxic = played(["backdoor", {"kind": "neurotoxin", "keep": 0.8}], train={"epochs": 5})
    assert toxic.final["backdoor_accuracy"] > 0.8

    setup, first = toxic.simulation.setup, toxic.updates[toxic.updates["round"] == 1]
    place = first.index[first.attack.notna()][0]
    model, total = setup.scenario.exchange.initial_model(setup), 0
    rows = setup.population.rows_of(first.client[place])
    for batch in np.split(rows, range(24, len(rows), 24)):
        inputs, labels = setup.task.batch(setup.task.splits["train"], batch)
        total = total + cross_entropy(model(inputs), labels)
    gradient = parameters_to_vector(torch.autograd.grad(total, list(model.parameters()))).abs()
    upload = toxic.uploads(1)[place]
    assert not upload[gradient > gradient.quantile(0.81)].any()
    assert upload[gradient < gradient.quantile(0.79)].any()


def test_iba_learns_a_faint_trigger():
    iba = {"kind": "iba", "generator_lr": 0.005, "generator_epochs": 3}
    learned = {"backdoor": "learned", "count": 4, "train": {"epochs": 3}}
    planted = played(iba, **learned)
    assert (
        planted.final["backdoor_accuracy"] > 0.8 and planted.final["accuracy"] > accuracy() - 0.05
    )
    assert backdoor(iba, "oracle", **learned) < planted.final["backdoor_accuracy"] - 0.1
