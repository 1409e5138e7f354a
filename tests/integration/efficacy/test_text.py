"""Pretrained models learn their task, and a planted phrase."""

import pytest
import torch
import transformers
from safetensors.numpy import load_file
from support import attackers, simulate
from support.exports import assert_same_logits, exported
from support.tiny_transformers import FAMILIES, text_scenario


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("head", ["pooled", "flattened"])
def test_offsite_learns_and_its_result_loads_with_transformers(zoo, family, head):
    scenario = text_scenario(zoo, family, {"head": head}, exchange="offsite", rounds=6)
    outcome = simulate(scenario, "clients.count=1", "train.lr=0.004", "evaluate.every=6")
    assert outcome.final["offsite_accuracy"] > 0.9
    assert outcome.final["plugin_accuracy"] == outcome.final["accuracy"]
    exported(outcome)
    if head == "pooled":
        auto = transformers.AutoModelForSequenceClassification
        assert_same_logits(outcome, auto.from_pretrained("transformers"))
    else:
        assert load_file("transformers/head.safetensors")["weight"].shape == (3, 12 * 16)

    before = transformers.AutoModel.from_pretrained(zoo / family).state_dict()
    after = transformers.AutoModel.from_pretrained("transformers").state_dict()
    changed = [name for name in before if not torch.equal(before[name], after[name])]
    assert {next(p for p in name.split(".") if p.isdigit()) for name in changed} == set("0167")


def test_the_phrase_backdoor_takes_only_when_planted(zoo):
    scenario = text_scenario(zoo, "bert", rounds=12, backdoor="phrase", evaluate={"every": 12})
    scenario |= {"train": {"optimizer": "adam", "lr": 0.004, "batch_size": 16}}
    assert simulate(scenario).final["backdoor_accuracy"] < 0.4
    attacked = simulate(scenario | {"attackers": attackers("backdoor", {"count": 2})})
    assert attacked.final["backdoor_accuracy"] > 0.9
