"""Defenses hold against attacks on BatchNorm's statistics."""

from pathlib import Path

import pytest
from support import attackers, simulate, tiny

BRIGHT = '''
from fedray.extend import Attack

class Bright(Attack):
    """Train on inputs x 100, which moves BatchNorm's statistics far and the weights little."""
    kind: str = "bright"

    def poison(self, inputs, labels, view):
        return inputs * 100, labels
'''


def bright(**changes):
    Path("bright.py").write_text(BRIGHT)
    base = {"plugins": ["bright.py"], "rounds": 8, "model": {"norm": "batch"}, "train": {"lr": 0.2}}
    base |= {"clients": {"count": 10}, "protocol": "sync"}
    return tiny(**base, attackers=attackers("bright", {"count": 1})) | changes


def test_one_attacker_breaks_the_mean_of_the_statistics_but_not_the_median():
    assert simulate(bright(defense=["median"])).final["accuracy"] > 0.9
    assert simulate(bright(defense=["median"]), "server.buffers=mean").final["accuracy"] < 0.5


@pytest.mark.parametrize(
    ("protocol", "rounds", "defense"),
    [
        ("sync", 12, ["krum"]),
        ("sync", 8, ["clip"]),
        ("sync", 8, ["bucketing", "median"]),
        ("sync", 8, [{"kind": "multi_krum", "m": 2}]),
        ("fedbuff", 12, ["median"]),
        ({"kind": "basgd", "buffers": 5}, 8, ["median"]),
        ("fedasync", 100, ["clip"]),
    ],
)
def test_the_statistics_hold_for_every_chain_and_protocol(protocol, rounds, defense):
    scenario = bright(protocol=protocol, rounds=rounds, defense=defense)
    scenario["clients"]["latency"] = {"kind": "lognormal", "sigma": 0.3}
    attacked, clean = simulate(scenario), simulate(scenario, "attackers=[]")
    last = slice(-rounds // 3, None)
    assert attacked.rounds.attacked[last].sum() > 0
    assert attacked.rounds.accuracy[last].min() > clean.rounds.accuracy[last].min() - 0.05


@pytest.mark.parametrize("norm", ["batch", "layer"])
def test_a_huge_learning_rate_gets_past_no_clip_and_median(norm):
    hasty = attackers("label_flip", {"count": 2}, {"train": {"lr": 30}})
    scenario = {"data": "digits", "rounds": 20, "model": {"hidden": [32, 32], "norm": norm}}
    scenario |= {"train": {"lr": 0.1, "epochs": 2}, "defense": ["clip", "median"]}
    clean = simulate(scenario).final["accuracy"]
    assert simulate(scenario | {"attackers": hasty}).final["accuracy"] > clean - 0.05 > 0.85
