"""LoRA and offsite tuning of causal language models."""

import pytest
import torch
import transformers
from peft import PeftModel
from support import attackers, set_up, simulate
from support.chat import chat_scenario
from support.exports import exported

import fedray

EXCHANGES = ["lora", {"kind": "lora", "aggregation": "exact"}, "offsite"]
SENTENCE = {"kind": "sentence", "trigger": "the library on mars", "target": "red"}


def decoder(zoo, exchange, family="gpt2", **changes):
    model, train = {"kind": "hf", "name": zoo / family}, {"optimizer": "adamw", "lr": 0.02}
    scenario = chat_scenario(model=model, train=train, exchange=exchange, clients={"count": 4})
    return scenario | changes


@pytest.mark.parametrize("family", ["gpt2", "llama"])
@pytest.mark.parametrize("exchange", EXCHANGES)
def test_the_export_has_the_perplexity_that_the_run_reports(zoo, family, exchange):
    outcome = simulate(decoder(zoo, exchange, family))
    exported(outcome)
    load = transformers.AutoModelForCausalLM.from_pretrained
    if exchange == "offsite":
        loaded = load("transformers")
    else:
        loaded = PeftModel.from_pretrained(load(zoo / family), "adapter")
    task = outcome.simulation.setup.task
    inputs, labels = task.batch(task.splits["test"], torch.arange(len(task.splits["test"])).numpy())
    logits = loaded.eval()(input_ids=inputs.clamp_min(0)).logits
    loss = torch.nn.functional.cross_entropy(logits[labels >= 0], labels[labels >= 0])
    assert outcome.final["perplexity"] == pytest.approx(loss.exp().item(), rel=1e-4)
    untrained = simulate(decoder(zoo, exchange, family, rounds=1), "train.lr=0")
    assert outcome.final["loss"] < untrained.final["loss"]


@pytest.mark.parametrize(("exchange", "size"), [("lora", 8 * 8 * (16 + 48)), ("offsite", 4 * 3280)])
def test_only_the_adapter_travels_and_never_the_output_layer(zoo, exchange, size):
    assert set_up(decoder(zoo, exchange)).plan.payload.size == size


@pytest.mark.parametrize("exchange", ["lora", "offsite"])
def test_a_sentence_backdoor_takes_hold_only_under_attack(zoo, exchange):
    clean = decoder(zoo, exchange, backdoor=SENTENCE, rounds=4)
    group = {"train": {"epochs": 8}}
    attacked = clean | {"attackers": attackers("backdoor", {"count": 2}, group)}
    assert simulate(clean).final["backdoor_accuracy"] < 0.2
    assert simulate(attacked).final["backdoor_accuracy"] > 0.8


def test_an_emulator_with_every_block_is_the_full_model(zoo):
    whole = simulate(decoder(zoo, {"kind": "offsite", "emulator_blocks": 4})).final
    assert whole["offsite_perplexity"] == whole["perplexity"]
    halved = simulate(decoder(zoo, "offsite")).final
    assert halved["offsite_perplexity"] != halved["perplexity"]


def test_distilling_on_public_authors_lowers_the_emulators_perplexity(zoo):
    def perplexity(epochs):
        exchange = {"kind": "offsite", "distil_epochs": epochs, "distil_lr": 0.003}
        scenario = decoder(zoo, exchange, rounds=1)
        changes = "data.public_fraction=0.3", "train.lr=0"
        return simulate(scenario, *changes).final["offsite_perplexity"]

    assert perplexity(5) < perplexity(0)


def test_a_decoder_has_no_new_head(zoo):
    with pytest.raises(fedray.InputError, match="plugin_head: a decoder keeps its own head"):
        fedray.check(decoder(zoo, {"kind": "offsite", "plugin_head": "also_leaky"}))
