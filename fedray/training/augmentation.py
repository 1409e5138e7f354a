"""Random changes to each training batch of images."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
import torch
from torch import Tensor, nn

from fedray.core.errors import InputError
from fedray.tasks.task import Task

Augmentation = Literal["crop", "flip"]


def check_augmentation(names: Sequence[Augmentation], task: Task) -> None:
    if names and task.image_shape is None:
        raise InputError("changes images, and this data has none.", ("augment",))


def augment(
    names: Sequence[Augmentation],
    shape: tuple[int, ...],
    rng: np.random.Generator,
    inputs: Tensor,
    labels: Tensor,
) -> tuple[Tensor, Tensor]:
    """A batch of images of that shape, each changed by draws of its own."""
    count, (_, height, width) = len(inputs), shape
    padding = max(1, round(min(height, width) / 8)) if "crop" in names else 0
    top, left = rng.integers(2 * padding + 1, size=(2, count, 1))
    rows, columns = top + np.arange(height), left + np.arange(width)
    if "flip" in names:
        columns = np.where(rng.random((count, 1)) < 0.5, columns[:, ::-1], columns)
    pixels = rows[:, :, None] * (width + 2 * padding) + columns[:, None, :]
    index = torch.from_numpy(pixels).view(count, 1, -1).to(inputs.device)

    def moved(batch: Tensor) -> Tensor:
        planes = nn.functional.pad(batch.reshape(count, -1, height, width), [padding] * 4)
        return planes.flatten(2).gather(2, index.expand(-1, planes.shape[1], -1)).view(batch.shape)

    # A segmentation mask moves with its image, and is padded with the background class.
    return moved(inputs), moved(labels) if labels.shape[1:] == (height, width) else labels
