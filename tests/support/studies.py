"""A sweep and a search that several tests run."""

from support import attackers, tiny

SCALE = "attackers.0.schedule.0.attack.scale"


def searched(search, group=None, **changes):
    groups = attackers("sign_flip", group=group, rounds="4-")
    scenario = tiny(rounds=9, train={"lr": 0.5}, attackers=groups, defense=["clip"])
    return scenario | {"search": {"fresh_seeds": [0, 1]} | search} | changes


FAST = {"latency": {"kind": "constant", "seconds": 2}}
STUDY = tiny(
    rounds=14,
    clients={"count": 12, "drop_rate": 0.1},
    train={"momentum": 0.5, "keep_optimizer": True},
    protocol={"kind": "fedbuff", "concurrency": 8, "buffer": 5},
    sweep={
        "attackers": {
            "clean": [],
            "early": attackers("gaussian", rounds="5-"),
            "late": attackers({"kind": "sign_flip", "scale": 4}, {"count": 4}, FAST, rounds="9-"),
        },
        "defense": {
            "noise": ["noise"],
            "both": [{"kind": "multi_krum", "rounds": "7-"}, "noise"],
        },
        "seed": [0, 1, 2],
    },
)
