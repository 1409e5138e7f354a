"""Each attack does what its paper says, and each defense stops what it was made for."""

import json
from functools import cache

import numpy as np
import pytest
import torch
from support import attackers, simulate
from torch.nn.functional import cross_entropy
from torch.nn.utils import parameters_to_vector

BASE = {
    "rounds": 25,
    "data": {"kind": "digits", "trusted_fraction": 0.06},
    "model": {"hidden": [32]},
    "clients": {"count": 20},
    "train": {"lr": 0.3, "batch_size": 24},
    "protocol": {"kind": "sync", "per_round": 20},
    "backdoor": {"kind": "patch", "size": 2, "target": 0},
    "evaluate": {"every": 25},
}
FLIP = {"kind": "sign_flip", "scale": 10}
SKEWED = {"count": 20, "partition": {"kind": "dirichlet", "alpha": 0.3, "min_size": 20}}


@cache
def _outcome(text):
    return simulate(json.loads(text))


def played(attack=None, *defense, count=4, entry=None, train=None, **changes):
    group = {"knowledge": "omniscient", "train": train}
    attacker_group = attackers(attack, {"count": count}, group, **(entry or {})) if attack else []
    return _outcome(json.dumps(BASE | {"attackers": attacker_group, "defense": defense} | changes))


def accuracy(*arguments, **changes):
    return played(*arguments, **changes).final["accuracy"]


def backdoor(*arguments, **changes):
    return played(*arguments, **changes).final["backdoor_accuracy"]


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
    attacker_group = attackers({"kind": "fang", "against": "krum"}, {"count": 6})
    outcome = played(None, {"kind": "krum", "f": 6}, attackers=attacker_group)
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


@pytest.mark.parametrize(
    "chain",
    [
        *(
            [{"kind": kind, "f": 4}]
            for kind in (
                "krum",
                "multi_krum",
                "trimmed_mean",
                "bulyan",
                "ios",
                "one_center",
                "one_mean",
            )
        ),
        *([kind] for kind in ("median", "geometric_median", "flame", "fltrust", "oracle")),
        [{"kind": "centered_clipping", "tau": 0.2}],
        [{"kind": "clip", "bound": 0.3}],
        [{"kind": "nnm", "f": 4}, "median"],
        ["bucketing", "median"],
    ],
    ids=str,
)
def test_robust_rules_stop_a_sign_flip(chain):
    assert accuracy(FLIP) < 0.3
    assert accuracy(FLIP, *chain) > 0.75


def test_default_centered_clipping_stops_a_sign_flip():
    assert accuracy(FLIP, "centered_clipping") > 0.8


@pytest.mark.parametrize("attack", [FLIP, {"kind": "gaussian", "sigma": 1e20}], ids=str)
def test_default_centered_clipping_holds_one_update_at_a_time(attack):
    fedasync = {"protocol": "fedasync", "rounds": 800, "evaluate": {"every": 800}}
    assert accuracy(attack, **fedasync) < 0.3
    assert accuracy(attack, "centered_clipping", **fedasync) > 0.75


@pytest.mark.parametrize("sigma", [1, 10_000])
def test_default_geometric_median_is_as_good_as_the_converged_one(sigma):
    noise, exact = {"kind": "gaussian", "sigma": sigma}, {"converged": True}
    converged = accuracy(noise, {"kind": "geometric_median", **exact})
    assert converged > 0.85
    assert accuracy(noise, "geometric_median") == pytest.approx(converged, abs=0.02)


@pytest.mark.parametrize("mixing", [{"kind": "nnm", "f": 4}, "bucketing"], ids=str)
def test_mixing_helps_a_rule_on_unlike_clients(mixing):
    krum = {"kind": "krum", "f": 3}
    assert accuracy("ipm", mixing, krum, count=3, clients=SKEWED) > 0.1 + accuracy(
        "ipm", krum, count=3, clients=SKEWED
    )


@pytest.mark.parametrize(
    "chain",
    [
        ["flame"],
        [{"kind": "rlr", "theta": 8}],
        [{"kind": "clip", "bound": 0.2}, {"kind": "noise", "sigma": 0.05, "to": "sum"}],
    ],
    ids=str,
)
def test_backdoor_defenses(chain):
    attack = {"count": 2, "train": {"epochs": 10}}
    assert backdoor("backdoor", **attack) > 0.8
    assert (
        backdoor("backdoor", *chain, **attack) < 0.4
        and accuracy("backdoor", *chain, **attack) > 0.7
    )


def test_foolsgold_stops_sybils():
    sybils = {"kind": "backdoor", "share": 1}
    assert backdoor(sybils, count=8, clients=SKEWED) > 0.9
    assert backdoor(sybils, "foolsgold", count=8, clients=SKEWED) < 0.2


def test_asynchronous_defenses_stop_a_flood():
    fedbuff = {"kind": "fedbuff", "concurrency": 20, "buffer": 10}

    def under(protocol, *chain):
        return accuracy([FLIP, "rush"], *chain, count=2, rounds=50, protocol=protocol)

    assert accuracy(FLIP, "median", count=2, rounds=50, protocol=fedbuff) > 0.75
    assert under(fedbuff, "median") < 0.3
    assert under(fedbuff, "one_per_client", "median") > 0.75
    assert under("basgd", "median") > 0.75
    assert under(fedbuff | {"buffer": 20}, "aflguard") > 0.75


def test_a_staleness_bound_stops_updates_that_were_held_back():
    held = [{"kind": "sign_flip", "scale": 60}, {"kind": "hold", "seconds": 100}]
    fedbuff = {"protocol": {"kind": "fedbuff", "staleness": "constant"}, "rounds": 50}
    assert accuracy(held, **fedbuff) < 0.5
    assert accuracy(held, {"kind": "staleness_bound", "max": 5}, **fedbuff) > 0.75
