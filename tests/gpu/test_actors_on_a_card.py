"""Real actors that share a real card."""

import pytest
from support import attackers, in_process, tiny
from support.devices import DEVICE
from support.runs import assert_same

import fedray

pytestmark = pytest.mark.skipif(DEVICE != "cuda", reason="needs a GPU: make gpu-check")


def test_the_bits_are_the_same_on_any_number_of_actors_and_in_one_process():
    common = tiny(rounds=6, protocol="fedbuff", attackers=attackers("alie", {"count": 4}))
    common |= {"defense": ["multi_krum", "clip", "noise"], "resources": {"device": DEVICE}}
    models = {"dropout": 0.1}, "cnn", {"kind": "resnet18", "width": 8, "norm": "batch"}
    scenarios = [common | {"model": model} for model in models]
    expected = list(map(in_process.run, scenarios))
    for actors in (1, 4):
        for scenario, run in zip(scenarios, expected, strict=True):
            assert_same(fedray.run(scenario, changes=[f"resources.actors={actors}"]), run)
