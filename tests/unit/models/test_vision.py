"""Pretrained image classifiers, as tiny models of the real architectures."""

import json
from pathlib import Path

import numpy as np
import peft
import pytest
import torch
import transformers
from support import in_process, set_up, tiny

import fedray

CONFIGS = {
    "vit": transformers.ViTConfig(
        hidden_size=16,
        num_hidden_layers=2,
        num_attention_heads=2,
        intermediate_size=32,
        image_size=16,
        patch_size=4,
    ),
    "resnet": transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1]),
}


def pretrained(family, **changes):
    torch.manual_seed(0)
    transformers.AutoModelForImageClassification.from_config(CONFIGS[family]).save_pretrained(
        family
    )
    settings = {
        "size": {"height": 16, "width": 16},
        "image_mean": [0.4] * 3,
        "image_std": [0.2] * 3,
    }
    Path(family, "preprocessor_config.json").write_text(json.dumps(settings))
    train = {"optimizer": "adam", "lr": 0.01}
    data = {"kind": "digits", "max_train_rows": 600}
    return tiny(data=data, model={"kind": "hf", "name": family}, train=train) | changes


def accuracy_of(network, task):
    """With the preprocessing written out."""
    inputs, labels = task.batch(task.splits["test"], np.arange(len(task.splits["test"])))
    images = torch.nn.functional.interpolate(inputs.view(-1, 1, 8, 8), 16, mode="bilinear")
    logits = network.eval()(pixel_values=(images.repeat(1, 3, 1, 1) - 0.4) / 0.2).logits
    return (logits.argmax(dim=1) == labels).double().mean().item()


def fresh(family):
    auto = transformers.AutoModelForImageClassification
    return auto.from_pretrained(family, num_labels=10, ignore_mismatched_sizes=True)


@pytest.mark.parametrize("family", CONFIGS)
def test_the_stored_model_gives_the_reported_accuracy_in_transformers(family):
    scenario = pretrained(family, rounds=8)
    run, network = in_process.run(scenario, "run"), fresh(family)
    stored = fedray.runs.reader.stored_model(run.path)
    tensors = {name.removeprefix("network."): torch.tensor(one) for name, one in stored.items()}
    missing = network.load_state_dict(tensors, strict=False).missing_keys
    assert all(name.endswith("num_batches_tracked") for name in missing)
    assert run.final["accuracy"] == pytest.approx(
        accuracy_of(network, set_up(scenario).task), abs=0.003
    )
    assert run.rounds.loss.iloc[-1] < run.rounds.loss.iloc[0]


@pytest.mark.parametrize("aggregation", ["factors", "exact"])
def test_a_lora_adapter_gives_the_reported_accuracy_in_peft(aggregation):
    scenario = pretrained("vit", exchange={"kind": "lora", "rank": 2, "aggregation": aggregation})
    run = in_process.run(scenario, "run")
    network = peft.PeftModel.from_pretrained(fresh("vit"), run.path / "adapter")
    assert run.final["accuracy"] == pytest.approx(
        accuracy_of(network, set_up(scenario).task), abs=0.003
    )
    assert run.rounds.loss.iloc[-1] < run.rounds.loss.iloc[0]
    assert (run.path / "adapter/preprocessor_config.json").exists()


@pytest.mark.parametrize(
    ("family", "change", "says"),
    [
        ("vit", "exchange=offsite", "offsite tuning is for sentences"),
        ("resnet", "exchange=lora", "no linear layer"),
        ("vit", "model.name=ZOO/bert", "classifies no images"),
    ],
)
def test_what_does_not_fit_is_refused(zoo, family, change, says):
    with pytest.raises(fedray.InputError, match=says):
        set_up(pretrained(family), change.replace("ZOO", str(zoo)))
