"""Backdoor triggers for images."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Literal

import numpy as np
import torch
from torch import Tensor, nn

from fedray.core.arrays import Array, State
from fedray.core.errors import InputError
from fedray.core.layout import assign
from fedray.core.settings import Count, Fraction, Whole
from fedray.core.streams import stream, torch_seeded
from fedray.tasks.backdoor import Backdoor
from fedray.tasks.images.task import image_shape
from fedray.tasks.task import Task, Trigger

GENERATOR_WIDTH = 16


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
        places = np.array_split(self.places, part[1])[part[0]].tolist()
        stamped = inputs.clone()
        stamped.view(len(inputs), self.shape[0], self.shape[1] * self.shape[2])[:, :, places] = (
            self.value
        )
        return stamped


class Learned(Backdoor):
    """The trigger that `iba` learns: x + epsilon G(x), clamped, for a small autoencoder G.

    It is measured with the generator and epsilon of the latest `iba` job that has arrived, and
    before that with an untrained one. Like any adversarial noise it can fool a clean model too.
    """

    kind: str = "learned"

    def trigger_for(self, task: Task) -> Trigger:
        return LearnedTrigger(self.target_in(task), image_shape(task, "a learned trigger"))


@dataclass(frozen=True)
class LearnedTrigger(Trigger):
    shape: tuple[int, ...]
    weights: Array | None = None
    epsilon: float = 0.05

    def as_learned(self, attack_state: State) -> "LearnedTrigger":
        return replace(self, weights=attack_state["generator"], epsilon=attack_state["epsilon"])

    @cached_property
    def generator(self) -> nn.Module:
        colours, width = self.shape[0], GENERATOR_WIDTH
        with torch_seeded(stream(0, "generator")):
            generator = nn.Sequential(
                nn.Conv2d(colours, width, 3, stride=2, padding=1),
                nn.ReLU(),
                nn.Conv2d(width, width, 3, padding=1),
                nn.ReLU(),
                nn.Upsample(self.shape[1:]),
                nn.Conv2d(width, colours, 3, padding=1),
                nn.Tanh(),
            )
        if self.weights is not None:
            assign(generator, torch.tensor(self.weights))
        return generator

    def stamp(self, inputs: Tensor, part: tuple[int, int] = (0, 1)) -> Tensor:
        noise: Tensor = self.generator.to(inputs.device)(inputs.view(len(inputs), *self.shape))
        return (inputs + self.epsilon * noise.view_as(inputs)).clamp(0, 1)
