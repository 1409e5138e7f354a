"""Every exchange with every protocol and every defense."""

import pytest
from support import attackers, built_in, simulate, tiny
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
}
ONE_AT_A_TIME = {"clip", "noise", "mean", "centered_clipping", "fltrust", "aflguard"}
ONE_AT_A_TIME |= {"oracle", "staleness_bound"}
LOGITS_ONLY = {"softmax", "cronus"}
WEIGHTS_ONLY = {"fltrust", "aflguard", "foolsgold", "rlr", "vae_filter", "k_fedshield", "fedrbn"}


def expected_refusal(exchange, protocol, defense):
    if defense in (WEIGHTS_ONLY if exchange == "logits" else LOGITS_ONLY):
        return "works on (weights|logits)"
    if defense == "fedrbn":
        return "norm: dual"
    if protocol == "basgd" and defense in ("foolsgold", "k_fedshield"):
        return "merges them into buffers"
    if (exchange, protocol) == ("logits", "fedasync"):
        return "mixes models|one at a time"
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
    for defense in built_in(DEFENSES):
        if reason := expected_refusal(exchange, protocol, defense):
            with pytest.raises(fedray.InputError, match=reason):
                simulate(scenario | {"defense": [defense]})
            continue
        # By default its first three updates only set the radius.
        waits = (protocol, defense) == ("fedasync", "centered_clipping")
        outcome = simulate(scenario | {"defense": [defense], "rounds": 4 if waits else 1})
        moved = outcome.versions[-1].tobytes() != outcome.versions[0].tobytes()
        assert outcome.simulation.diverged is None, defense
        assert moved or "rejected every update" in outcome.rounds.skipped[0], defense
