"""A few slices with their masks, which a run stores for its report to show."""

import numpy as np
from torch import Tensor, nn

from fedray.core.arrays import Array
from fedray.core.self_trained import SelfTrained
from fedray.tasks.task import ClientSample, Task

SLICES = "slices.safetensors"
SHOWN = 3


def held_out_slices(task: Task, split: str, model: nn.Module) -> dict[str, Array]:
    examples = task.splits[split]
    return _panel("held out", model, *task.batch(examples, _representative(examples.labels)))


def client_slices(task: Task, client: ClientSample) -> dict[str, Array]:
    train = task.splits["train"]
    places = _representative(train.labels[client.rows])
    with client.model as model:
        images, labels = task.batch(train, client.rows[places])
        tensors = _panel("clean", model, images, labels)
        if client.crafted:
            images, labels = task.batch(client.crafted, places)
            tensors |= _panel("poisoned", model, images, labels)
        for name, view in model.views(images).items() if isinstance(model, SelfTrained) else ():
            tensors |= _panel(name, model, view, labels)
    return tensors


def _representative(masks: Array) -> Array:
    """Pick slices evenly from those with the most classes, regardless of the predictions."""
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
