"""The exchanges crossed with the protocols and the defenses."""

import pytest
from support import attackers, built_in, simulate, tiny
from support.methods import BACKDOOR_FOR, quick
from support.tiny_transformers import text_scenario

import fedray
from fedray.config.exchange import EXCHANGES
from fedray.config.protocol import PROTOCOLS
from fedray.policies.defenses.base import DEFENSES

SIZES = {
    "sync": {"per_round": 7},
    "fedbuff": {"buffer": 7},
    "basgd": {"buffers": 7},
    "fedasync": {},
    "ca2fl": {"buffer": 7},
    "catalyst": {"f": 3},
}
ONE_AT_A_TIME = {"clip", "noise", "mean", "centered_clipping", "fltrust", "aflguard"}
ONE_AT_A_TIME |= {
    "oracle",
    "staleness_bound",
    "latest_per_client",
    "kardam",
    "zeno",
    "adaptive_clip",
}
LOGITS_ONLY = {"softmax", "cronus"}
WEIGHTS_ONLY = {"fltrust", "aflguard", "foolsgold", "rlr", "vae_filter", "k_fedshield", "fedrbn"}
WEIGHTS_ONLY |= {"kardam", "zeno", "catalyst", "fldetector", "deepsight", "alignins", "lasa"}
WEIGHTS_ONLY |= {"multi_metrics"}
OWN_UPDATES = ("foolsgold", "catalyst", "latest_per_client")
MERGING = {"bucketing", "bulyan", "centered_clipping", "cronus", "flame", "fltrust", "foolsgold"}
MERGING |= {"geometric_median", "median", "trimmed_mean", "lasa"}
MERGING |= {"catalyst", "latest_per_client"}


def expected_refusal(exchange, protocol, defense):
    if defense in (WEIGHTS_ONLY if exchange == "logits" else LOGITS_ONLY):
        return "works on (weights|logits)"
    if protocol == "ca2fl" and defense in MERGING:
        return "caches each client's own"
    if defense == "fedrbn":
        return "norm: dual"
    if protocol == "basgd" and defense in OWN_UPDATES:
        return "merges them into buffers"
    if exchange == "logits" and protocol in ("fedasync", "ca2fl"):
        return "mixes models|one at a time|needs a global model"
    if defense == "deepsight" and exchange != "deltas" and protocol != "fedasync":
        return "unlike text"
    return "one at a time" if protocol == "fedasync" and defense not in ONE_AT_A_TIME else None


@pytest.mark.parametrize("protocol", built_in(PROTOCOLS))
@pytest.mark.parametrize("exchange", built_in(EXCHANGES))
def test_every_defense_runs_or_is_refused_with_its_reason(zoo, exchange, protocol):
    scenario = tiny(data={"kind": "digits"})
    if exchange in ("lora", "offsite"):
        scenario = text_scenario(zoo, "llama")
    scenario["data"] |= {"trusted_fraction": 0.05, "max_train_rows": 28, "max_test_rows": 10}
    scenario |= {"rounds": 1, "exchange": exchange, "clients": {"count": 7, "latency": "constant"}}
    scenario |= {"protocol": {"kind": protocol, **SIZES[protocol]}}
    scenario |= {"attackers": attackers("sign_flip", {"count": 1})}
    defenses = built_in(DEFENSES)
    if exchange in ("lora", "offsite"):
        # They share the deltas' server and are slow to build, so the protocols split the defenses.
        defenses = defenses[list(SIZES).index(protocol) % 3 :: 3]
    for defense in defenses:
        if reason := expected_refusal(exchange, protocol, defense):
            with pytest.raises(fedray.InputError, match=reason):
                simulate(scenario | {"defense": [defense]})
            continue
        # By default its first three updates only set the radius.
        waits = (protocol, defense) == ("fedasync", "centered_clipping")
        outcome = simulate(scenario | {"defense": [quick(defense)], "rounds": 4 if waits else 1})
        moved = outcome.versions[-1].tobytes() != outcome.versions[0].tobytes()
        assert outcome.simulation.diverged is None, defense
        assert moved or "rejected every update" in outcome.rounds.skipped[0], defense


NEWER_ATTACKS = ("mimic", "mpaf", "poisonedfl", "tailored", "a3fl", "layer_critical")


@pytest.mark.parametrize("protocol", built_in(PROTOCOLS))
@pytest.mark.parametrize("exchange", built_in(EXCHANGES))
def test_the_stateful_attacks_act_and_restart_or_are_refused(zoo, exchange, protocol):
    scenario, on_text = tiny(data={"kind": "digits"}), exchange in ("lora", "offsite")
    scenario = text_scenario(zoo, "llama") if on_text else scenario
    scenario["data"] |= {"max_train_rows": 14, "max_test_rows": 10}
    size = {"sync": {"per_round": 3}, "basgd": {"buffers": 3}, "fedasync": {}, "catalyst": {}}
    scenario |= {"exchange": exchange, "clients": {"count": 3, "latency": "constant"}}
    scenario |= {"protocol": {"kind": protocol, **size.get(protocol, {"buffer": 3})}}
    scenario |= {"rounds": 4 if protocol == "fedasync" else 2, "defense": ["clip"]}
    for kind in NEWER_ATTACKS:
        attack = quick(kind) | ({"charge_time": False} if kind == "a3fl" else {})
        attack |= {"direction": "std", "sign": "plus"} if kind == "tailored" else {}
        backdoor = "phrase" if on_text else BACKDOOR_FOR.get(kind, "patch")
        groups = attackers(attack, {"count": 2}, {"knows_defense": True})
        attacked = scenario | {"attackers": groups, "backdoor": backdoor}
        needs_model = kind not in ("mimic", "tailored") or protocol in ("fedasync", "ca2fl")
        if (exchange == "logits" and needs_model) or (on_text and kind == "a3fl"):
            with pytest.raises(fedray.InputError, match=r"on weights|model|learned_patch"):
                simulate(attacked)
            continue
        outcome = simulate(attacked)
        assert kind in set(outcome.updates.attack)
        assert on_text or simulate(attacked, restart_every=1).bits == outcome.bits, kind
