"""What goes into local training and what comes out, whichever trainer runs it."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property, partial

import numpy as np
from torch import Tensor

from fedray.core.arrays import Array, State
from fedray.core.devices import Values
from fedray.core.streams import stream
from fedray.tasks.task import Examples, Task
from fedray.training.algorithm import ClientView
from fedray.training.augmentation import draw_augmentation
from fedray.training.settings import Train
from fedray.training.steering import Steer

Loss = Callable[[Tensor, Tensor], Tensor]
Poison = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]


@dataclass(frozen=True)
class TrainingContext:
    """What the training jobs of one call share."""

    settings: Train
    examples: Examples
    loss: Loss
    longest: int
    """The most rows that any client could bring, so that padding never depends on who came."""
    progress: tuple[int, int] = (0, 1)
    """How many rounds had ended at dispatch, and how many the run has."""

    def rates(self, steps: int) -> list[float]:
        return self.settings.rates(*self.progress, steps)

    @cached_property
    def batch_size(self) -> int:
        return min(self.settings.batch_size, self.longest)


@dataclass(slots=True)
class TrainingJob:
    """One client's training: what goes in and, once a trainer has run it, what came out."""

    weights: Tensor
    """Where it starts. They may be on another device, and are only read."""
    rows: Array
    rng: np.random.Generator
    optimizer: State | None = None
    """Training replaces it: by None, unless clients keep their optimizer."""
    poison: Poison | None = None
    """An attack's change to each batch. It follows the augmentation, so that a trigger is neither
    moved nor cropped away."""
    augmentation: np.random.Generator | None = None
    """A stream of its own, so that augmenting moves neither the batches nor the dropout."""
    steer: Steer | None = None
    """An attack's hooks. Only the sequential trainer can run them."""
    crafted: tuple[Tensor, Tensor] | None = None
    """Inputs and labels in place of those of `rows`, also for the sequential trainer only."""
    feedback: State | None = None
    attack_states: State | None = None
    view: ClientView | None = None
    """For a client algorithm that can't be stacked."""
    local: Values | None = None
    """The tensors that never leave the client. Training replaces them."""
    trained: Tensor = field(init=False)
    """The weights after training, or their change. Buffers always come as they are."""
    loss: float = 0.0
    """The mean over the steps."""
    report: State | None = None

    def add_augmentation(self, settings: Train, seed: int, *job: int | str) -> None:
        if settings.augment:
            self.augmentation = stream(seed, "augment", *job)

    def augmentation_draws(self, settings: Train, task: Task, sizes: Iterable[int]) -> list[Array]:
        """The draws for batches of these sizes."""
        assert task.image_shape is not None and self.augmentation is not None
        draw = partial(draw_augmentation, settings.augment, task.image_shape, self.augmentation)
        return list(map(draw, sizes))

    def steps(self, context: TrainingContext) -> int:
        return context.settings.steps(len(self.rows))

    def shuffle_into(self, plan: Array, context: TrainingContext, steps: int) -> None:
        """Write each epoch's rows, starting on a whole batch. The gaps keep what `plan` held."""
        size, batch_size = len(self.rows), context.batch_size
        stride, end = -(-size // batch_size) * batch_size, steps * batch_size
        for start in range(0, end, stride or 1):
            rows = self.rows.copy()
            self.rng.shuffle(rows)
            plan[start : min(start + size, end)] = rows[: end - start]

    def batches(self, context: TrainingContext) -> list[Array]:
        steps = self.steps(context)
        plan = np.full(steps * context.batch_size, -1)
        self.shuffle_into(plan, context, steps)
        return [rows[rows >= 0] for rows in plan.reshape(-1, context.batch_size)]
