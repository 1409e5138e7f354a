"""The LoRA exchange."""

import numpy as np
import pytest
import torch
import transformers
from peft import PeftModel
from support import in_process, simulate
from support.exports import exported
from support.tiny_transformers import SIZE, save_tokenizer, text_scenario

from fedray.exchanges.lora import adapted_layers


@pytest.mark.parametrize(
    ("architecture", "targets"),
    [
        ("distilbert", {"q_lin", "v_lin"}),
        ("albert", {"query", "value"}),
        ("phi3", {"qkv_proj"}),
        ("fnet", {"dense", "projection"}),
    ],
)
def test_lora_finds_targets_where_peft_has_no_default(zoo, architecture, targets):
    size = SIZE | {"num_hidden_layers": 1, "intermediate_size": 24, "pad_token_id": 3}
    config = transformers.AutoConfig.for_model(architecture, **size)
    transformers.AutoModel.from_config(config).save_pretrained("base")
    save_tokenizer("base", wrapped=True)
    outcome = simulate(text_scenario(zoo, model={"name": "base"}, exchange="lora"))
    layers = adapted_layers(outcome.simulation.exchange.current_model())
    assert {name.rpartition(".")[2] for name in layers} == targets
    assert all(layer.lora_B["default"].weight.any() for layer in layers.values())
    exported(outcome)
    auto = transformers.AutoModelForSequenceClassification
    loaded = PeftModel.from_pretrained(auto.from_pretrained("base", num_labels=3), "adapter")
    ids, own = torch.tensor([[1, 9, 10, 2]]), outcome.simulation.exchange.model.eval()
    torch.testing.assert_close(loaded.eval()(input_ids=ids).logits, own(ids))


@pytest.mark.parametrize("family", ["gpt2", "llama"])
@pytest.mark.parametrize("aggregation", ["factors", "frozen_a", "exact"])
def test_exact_aggregation_is_the_mean_of_the_products(zoo, family, aggregation):
    exchange = {"kind": "lora", "aggregation": aggregation}
    clients = {"count": 3, "partition": "dirichlet"}
    outcome = simulate(text_scenario(zoo, family, exchange=exchange, clients=clients))
    server = outcome.simulation.exchange

    def effective(version):
        server.version = torch.from_numpy(version)
        layers = adapted_layers(server.current_model()).values()
        merged = [one.weight + one.get_delta_weight("default") for one in layers]
        return torch.cat([matrix.flatten() for matrix in merged]).detach().numpy()

    start = outcome.versions[1]
    theirs = [effective(start + np.pad(u, (0, len(start) - len(u)))) for u in outcome.uploads(2)]
    sizes = server.setup.population.sizes[outcome.updates.client[-3:]]
    error = np.abs(effective(outcome.versions[2]) - np.average(theirs, axis=0, weights=sizes)).max()
    assert error > 1e-4 if aggregation == "factors" else error < 1e-6


def test_a_stored_adapter_starts_another_run(zoo):
    scenario = text_scenario(zoo, exchange={"kind": "lora", "aggregation": "exact"})
    run = in_process.run(scenario)
    assert run.final == simulate(scenario).final
    assert (run.path / "adapter/adapter_config.json").exists()
    again = in_process.run(scenario | {"init": run.path}, changes=["train.lr=0"])
    assert again.final == run.final
