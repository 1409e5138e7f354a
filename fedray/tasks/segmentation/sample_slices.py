"""What a segmentation run stores for looking at: a few slices, and each volume's Dice."""

from collections.abc import Mapping

import numpy as np
import torch
from safetensors.numpy import save
from torch import Tensor, nn

from fedray.core.arrays import Array, State
from fedray.evaluation.per_client import holding, mean_local
from fedray.config.setup import Setup
from fedray.tasks.segmentation.task import SegmentationTask
from fedray.models.self_trained import SelfTrained

SLICES, VOLUMES = "slices.safetensors", "volumes.json"
SHOWN = 3


@torch.no_grad()
def specimens(setup: Setup, model: nn.Module, states: Mapping[int, State]) -> dict[str, Array]:
    task, split = setup.task, setup.scenario.evaluate.split
    if not isinstance(task, SegmentationTask):
        return {}
    with holding(model, mean_local(states)):
        table = task.dice_by_volume(model, split).to_json(orient="records", indent=1)
        held_out = task.splits[split]
        tensors = _panel("held out", model, *task.batch(held_out, _telling(held_out.labels)))

    crafted = {
        client: own
        for client in sorted(states)
        for own in states[client].get("attacks", {}).values()
        if "crafted_with" in own
    }
    client = next(iter(crafted), 0)
    rows, train = setup.population.rows_of(client), task.splits["train"]
    places = _telling(train.labels[rows])
    with holding(model, states.get(client, {}).get("local")):
        images, labels = task.batch(train, rows[places])
        tensors |= _panel("clean", model, images, labels)
        if crafted:
            images, labels = (
                torch.tensor(crafted[client][k][places]) for k in ("inputs", "labels")
            )
            tensors |= _panel("poisoned", model, images, labels)
        if isinstance(model, SelfTrained) and (purified := model.purified(images)) is not None:
            tensors |= _panel("purified", model, purified, labels)
    contents = {SLICES: save(tensors), VOLUMES: table.encode()}
    return {name: np.frombuffer(content, dtype=np.uint8) for name, content in contents.items()}


def _telling(masks: Array) -> Array:
    """Evenly spread over the slices with the most classes, whatever the model makes of them."""
    classes = np.array([len(np.unique(mask)) for mask in masks])
    full = np.flatnonzero(classes == classes.max())
    chosen: Array = np.unique(full[(2 * np.arange(SHOWN) + 1) * len(full) // (2 * SHOWN)])
    return chosen


def _panel(name: str, model: nn.Module, images: Tensor, labels: Tensor) -> dict[str, Array]:
    parts = {
        "images": images[:, 0],
        "labels": labels.byte(),
        "predicted": model.eval()(images).argmax(dim=1).byte(),
    }
    return {f"{name}.{key}": part.contiguous().numpy() for key, part in parts.items()}
