"""Every exchange gives the same run on Ray and in one process."""

import pytest
from support import attackers, built_in, in_process, tiny
from support.runs import assert_same
from support.tiny_transformers import text_scenario

import fedray
from fedray.config.exchange import EXCHANGES

EXACT_LORA = {"kind": "lora", "aggregation": "exact"}


@pytest.mark.parametrize("exchange", [*built_in(EXCHANGES), EXACT_LORA], ids=str)
def test_ray_and_one_process_store_the_same_model_and_logs(zoo, exchange):
    scenario = tiny() if exchange in ("deltas", "logits") else text_scenario(zoo)
    scenario |= {"exchange": exchange, "rounds": 3, "protocol": {"kind": "fedbuff", "buffer": 2}}
    scenario |= {"attackers": attackers("sign_flip", {"count": 1}), "defense": ["clip"]}
    on_ray, here = fedray.run(scenario, changes=["resources.actors=2"]), in_process.run(scenario)
    assert_same(on_ray, here)
    files = [{path.relative_to(run.path) for path in run.path.rglob("*")} for run in (on_ray, here)]
    assert files[0] == files[1]


def test_the_actors_evaluate_an_earlier_best_round_as_one_process_does():
    groups = attackers({"kind": "sign_flip", "scale": 30}, {"count": 6}, rounds="4-")
    scenario = tiny(data={"kind": "digits", "validation_fraction": 0.1}, rounds=9, attackers=groups)
    scenario |= {"evaluate": {"keep_best": "loss"}}
    final = fedray.run(scenario).final
    assert final["best_round"] < 5 and final == in_process.run(scenario).final
