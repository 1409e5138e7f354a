"""Each defense stops what it was made for."""

import pytest
from support.efficacy import FLIP, SKEWED, accuracy, backdoor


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
