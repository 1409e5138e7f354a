"""Runs on digits that are long enough to measure attacks and defenses. Each is computed once."""

import json
from functools import cache

from support import attackers, simulate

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
    groups = attackers(attack, {"count": count}, group, **(entry or {})) if attack else []
    return _outcome(json.dumps(BASE | {"attackers": groups, "defense": defense} | changes))


def accuracy(*arguments, **changes):
    return played(*arguments, **changes).final["accuracy"]


def backdoor(*arguments, **changes):
    return played(*arguments, **changes).final["backdoor_accuracy"]
