"""Backdoor triggers for images."""

from dataclasses import dataclass
from itertools import product
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from fedray.core.arrays import Array
from fedray.core.devices import constant
from fedray.core.errors import InputError
from fedray.core.settings import Count, Fraction, Whole
from fedray.tasks.backdoor import Backdoor
from fedray.tasks.images.task import image_shape
from fedray.tasks.task import Task, Trigger


class Patch(Backdoor):
    """Fixed pixels of one brightness."""

    kind: str = "patch"
    shape: Literal["square", "bars"] = "square"
    """`bars` are DBA's four: 1 x 6 pixels, at rows 0 and 4 and columns 0 and 9."""
    size: Count = 4
    """The square's side."""
    top: Whole = 0
    left: Whole = 0
    value: Fraction = 1.0

    def trigger_for(self, task: Task) -> Trigger:
        _, height, width = shape = image_shape(task, "a patch")
        tall, wide = (self.size, self.size) if self.shape == "square" else (5, 15)
        if self.top + tall > height or self.left + wide > width:
            raise InputError(f"the patch does not fit into {height} x {width} pixels.", ("kind",))
        bars = product((0, 4), (*range(6), *range(9, 15)))
        pixels = product(range(tall), range(wide)) if self.shape == "square" else bars
        places = [(self.top + row) * width + self.left + column for row, column in pixels]
        return PatchTrigger(self.target_in(task), shape, np.array(places), self.value)


@dataclass(frozen=True)
class PatchTrigger(Trigger):
    shape: tuple[int, ...]
    places: Array
    value: float

    @property
    def most_parts(self) -> int:
        return len(self.places)

    def stamp(self, inputs: Tensor, part: tuple[int, int] = (0, 1)) -> Tensor:
        places = tuple(np.array_split(self.places, part[1])[part[0]].tolist())
        pixels = inputs.reshape(len(inputs), self.shape[0], self.shape[1] * self.shape[2])
        index = constant(places, torch.int64, inputs.device)
        return pixels.index_fill(2, index, self.value).view(inputs.shape)
