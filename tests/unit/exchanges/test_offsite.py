"""The offsite-tuning exchange."""

import pickle

import pandas as pd
import pytest
import torch
import transformers
from safetensors.numpy import save_file
from support import set_up, simulate
from support.tiny_transformers import FAMILIES, save_tokenizer, text_scenario

import fedray
from fedray.core.layout import Layout
from fedray.exchanges.offsite import Offsite


@pytest.mark.parametrize("family", FAMILIES)
def test_dropped_blocks_never_reach_a_clients_training(zoo, family):
    setup = set_up(text_scenario(zoo, family, exchange="offsite"))
    server = setup.scenario.exchange.server(setup)
    builder = server.trainers()
    sent = pickle.dumps(builder) + server.version.numpy().tobytes()
    for index, block in enumerate(getattr(*server.model.blocks())):
        found = [p.detach().numpy().tobytes() in sent for p in block.parameters() if p.ndim == 2]
        assert set(found) == {index not in (3, 4)}
    assert builder("cpu").setup.task.pretrained is None


@pytest.mark.parametrize("family", ["gpt2", "bert"])
def test_distillation_brings_the_emulator_closer_and_changes_nothing_else(zoo, family):
    def gap(epochs):
        exchange = {"kind": "offsite", "distil_epochs": epochs, "distil_lr": 0.001}
        setup = set_up(text_scenario(zoo, family, exchange=exchange), "data.public_fraction=0.4")
        server = setup.scenario.exchange.server(setup)
        inputs = server.model.encode(torch.tensor(setup.task.splits["test"].inputs).long())
        full = server.model.eval().network.base_model(**inputs).last_hidden_state
        with server.emulating():
            small = server.model.network.base_model(**inputs).last_hidden_state
            assert Layout.of(server.model).size == len(server.version)
        return full, (full - small)[inputs["attention_mask"].bool()].square().mean()

    (full, plain), (still_full, distilled) = gap(0), gap(8)
    assert distilled < 0.8 * plain and torch.equal(full, still_full)


def test_the_leaky_head_is_an_extra_that_changes_nothing(zoo):
    plain = simulate(text_scenario(zoo, exchange="offsite"))
    exchange = {"kind": "offsite", "plugin_head": "also_leaky", "leaky_lr": 0.05, "leaky_epochs": 3}
    leaky = simulate(text_scenario(zoo, exchange=exchange))
    assert leaky.final.pop("leaky_plugin_accuracy") > 0.8
    assert (leaky.final, leaky.bits) == (plain.final, plain.bits)


def test_the_shape_of_the_kogpt2_study(zoo):
    transformers.GPT2Config(vocab_size=51_200).save_pretrained("kogpt2")
    save_tokenizer("kogpt2")
    save_file({}, "kogpt2/model.safetensors")
    rows = [(f"w{i} w{j}", f"class {i}") for i in range(18) for j in range(5)]
    pd.DataFrame(rows, columns=["text", "label"]).to_csv("t.csv", index=False)
    local = (
        "sweep=null",
        "model.name=kogpt2",
        "data={kind: text, path: t.csv, validation_fraction: 0.2}",
    )

    def plan(*changes):
        return fedray.check("papers/offsite-kogpt2", changes=[*local, *changes], timed=False)

    assert "30,120,978 weights" in plan() and "keeps blocks 0, 2, 5, 7 of the middle 8" in plan()
    assert "1,769,490 weights" in plan("exchange=deltas", "model.tune=head")
    assert "126,934,290 weights" in plan("exchange=deltas")
    assert Offsite().kept(12) == [0, 2, 5, 7]
