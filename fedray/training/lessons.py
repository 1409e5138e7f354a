"""What goes into local training and what comes out, whichever path it takes."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from fedray.core.arrays import Array, State
from fedray.tasks.task import Examples
from fedray.training.settings import Train

Loss = Callable[[Tensor, Tensor], Tensor]
Poison = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]


@dataclass(frozen=True)
class Course:
    """What the lessons of one call share."""

    settings: Train
    examples: Examples
    loss: Loss
    longest: int
    """The most rows that any client could bring, so that padding never depends on who came."""

    @property
    def batch_size(self) -> int:
        return min(self.settings.batch_size, self.longest)


@dataclass(slots=True)
class Lesson:
    """One client's training."""

    weights: Array
    rows: Array
    rng: np.random.Generator
    optimizer: State | None = None
    poison: Poison | None = None

    def steps(self, course: Course) -> int:
        return course.settings.epochs * -(-len(self.rows) // course.batch_size)

    def batches(self, course: Course) -> Array:
        """[steps, batch size] row numbers, shuffled each epoch; -1 pads an epoch's last batch."""
        epochs = course.settings.epochs
        plan = np.full((epochs, self.steps(course) // epochs * course.batch_size), -1)
        for epoch in range(epochs):
            plan[epoch, : len(self.rows)] = self.rng.permutation(self.rows)
        return plan.reshape(-1, course.batch_size)


@dataclass
class Trained:
    """In the order of the lessons."""

    weights: Array
    losses: list[float]
    """The mean over each lesson's steps."""
    optimizers: list[State | None]
    """Only with `keep_optimizer`."""
