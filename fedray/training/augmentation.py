"""Random changes to each training batch of images."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
import torch
from torch import Tensor, nn

from fedray.core.arrays import Array
from fedray.core.errors import InputError
from fedray.tasks.task import Task

Augmentation = Literal["crop", "flip"]


def check_augmentation(names: Sequence[Augmentation], task: Task) -> None:
    if names and task.image_shape is None:
        raise InputError("changes images, and this data has none.", ("augment",))


def _padding(names: Sequence[Augmentation], shape: tuple[int, ...]) -> int:
    return max(1, round(min(shape[1:]) / 8)) if "crop" in names else 0


def draw_augmentation(
    names: Sequence[Augmentation], shape: tuple[int, ...], rng: np.random.Generator, count: int
) -> Array:
    """For each image of a batch: its crop's top and left, and 1 if it is mirrored."""
    corners = rng.integers(2 * _padding(names, shape) + 1, size=(2, count))
    flips = rng.random(count) < 0.5 if "flip" in names else np.zeros(count, dtype=bool)
    return np.column_stack([*corners, flips])


def augment(
    names: Sequence[Augmentation],
    shape: tuple[int, ...],
    draws: Tensor,
    inputs: Tensor,
    labels: Tensor,
) -> tuple[Tensor, Tensor]:
    """A batch of images of that shape, each changed as its row of `draws` says."""
    count, (_, height, width), padding = len(inputs), shape, _padding(names, shape)
    top, left, flips = draws.split(1, dim=1)
    down, across = (torch.arange(side, device=draws.device) for side in (height, width))
    rows, columns = top + down, left + torch.where(flips > 0, width - 1 - across, across)
    index = (rows[:, :, None] * (width + 2 * padding) + columns[:, None, :]).view(count, 1, -1)

    def moved(batch: Tensor) -> Tensor:
        planes = nn.functional.pad(batch.reshape(count, -1, height, width), [padding] * 4)
        return planes.flatten(2).gather(2, index.expand(-1, planes.shape[1], -1)).view(batch.shape)

    # A segmentation mask moves with its image, and is padded with the background class.
    return moved(inputs), moved(labels) if labels.shape[1:] == (height, width) else labels
