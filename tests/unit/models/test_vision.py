"""Pretrained image classifiers, as tiny models of the real architectures."""

import numpy as np
import peft
import pytest
import torch
import transformers
from support import in_process, set_up
from support.tiny_transformers import IMAGE_CONFIGS, image_scenario

import fedray


def accuracy_of(network, task):
    """With the preprocessing written out."""
    inputs, labels = task.batch(task.splits["test"], np.arange(len(task.splits["test"])))
    images = torch.nn.functional.interpolate(inputs.view(-1, 1, 8, 8), 16, mode="bilinear")
    logits = network.eval()(pixel_values=(images.repeat(1, 3, 1, 1) - 0.4) / 0.2).logits
    return (logits.argmax(dim=1) == labels).double().mean().item()


def fresh(family):
    auto = transformers.AutoModelForImageClassification
    return auto.from_pretrained(family, num_labels=10, ignore_mismatched_sizes=True)


@pytest.mark.parametrize("family", IMAGE_CONFIGS)
def test_the_stored_model_gives_the_reported_accuracy_in_transformers(family):
    scenario = image_scenario(family, rounds=8)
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
    scenario = image_scenario(
        "vit", exchange={"kind": "lora", "rank": 2, "aggregation": aggregation}
    )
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
        ("vit", "exchange=offsite", "offsite tuning is for text"),
        ("resnet", "exchange=lora", "no linear layer"),
        ("vit", "model.name=ZOO/bert", "classifies no images"),
    ],
)
def test_what_does_not_fit_is_refused(zoo, family, change, says):
    with pytest.raises(fedray.InputError, match=says):
        set_up(image_scenario(family), change.replace("ZOO", str(zoo)))
