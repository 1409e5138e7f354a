"""What holds for every exchange on a pretrained model."""

from pathlib import Path
from shutil import copytree, rmtree

import pytest
from support import attackers, set_up, simulate, tiny
from support.tiny_transformers import text_scenario

import fedray
from fedray.core.jobs import Job


@pytest.mark.parametrize("exchange", ["offsite", {"kind": "lora", "aggregation": "exact"}])
def test_adapters_are_repeatable_under_attack_and_asynchrony(zoo, exchange):
    scenario = text_scenario(zoo, exchange=exchange, rounds=3, backdoor="phrase", defense=["clip"])
    scenario |= {"protocol": {"kind": "fedbuff", "buffer": 2}}
    scenario |= {"attackers": attackers("backdoor", {"count": 1})}
    assert simulate(scenario, actors=2, restart_every=1).bits == simulate(scenario).bits


def test_what_cannot_work_is_refused(zoo):
    exact = {"kind": "lora", "aggregation": "exact"}
    Path("pickled").mkdir()
    Path("pickled/pytorch_model.bin").touch()
    for scenario, says in [
        (tiny(exchange="lora"), "needs `model: {kind: hf}`"),
        (tiny(model="hf"), "this model needs"),
        (text_scenario(zoo) | {"model": "mlp"}, "needs a language model"),
        (text_scenario(zoo, model={"max_length": 99}), "at most 32 tokens"),
        (text_scenario(zoo, model={"name": "pickled"}), "no safetensors"),
        (text_scenario(zoo, exchange={"kind": "offsite", "adapter_blocks": 4}), "too few"),
        (text_scenario(zoo, exchange={"kind": "offsite", "distil_epochs": 1}), "public rows"),
        (text_scenario(zoo, exchange={"kind": "lora", "targets": ["nope"]}), "peft says"),
        (text_scenario(zoo, exchange=exact, defense=["median"]), "mean of the products"),
        (text_scenario(zoo, backdoor={"kind": "phrase", "trigger": "venus"}), "doesn't know"),
        (text_scenario(zoo, attackers=attackers("backdoor")), "there is none"),
    ]:
        with pytest.raises(fedray.InputError, match=says):
            set_up(scenario)


@pytest.mark.parametrize("exchange", ["logits", "deltas", "lora"])
def test_clients_need_no_files_of_the_drivers(zoo, exchange, monkeypatch, tmp_path):
    monkeypatch.setattr("fedray.tasks.pretrained.user_cache_path", lambda _: tmp_path / "node")
    scenario = text_scenario(copytree(zoo, tmp_path / "zoo"), exchange=exchange, rounds=1)
    setup = set_up(scenario)
    job = Job(arrives_at=0, serial=1, client=0, number=0, dispatched_round=1)
    server = setup.scenario.exchange.server(setup)
    build = server.clients()
    [near] = build("cpu").work([job], {0: server.version})
    rmtree(tmp_path / "zoo")
    [far] = build("cpu").work([job], {0: server.version})
    assert near.values.equal(far.values)
