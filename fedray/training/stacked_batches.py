"""The batches of a stack of jobs. What they need of the host goes to the device in advance."""

from collections.abc import Iterator, Sequence
from math import prod

import numpy as np
import torch
from torch import Tensor

from fedray.core.devices import as_tensor
from fedray.tasks.task import Task
from fedray.training.augmentation import augment
from fedray.training.job import TrainingContext, TrainingJob

MASK_BYTES_AT_ONCE = 2**28


class StackedBatches:
    """Jobs come longest first. Slots beyond them, and short batches, are padded with rows whose
    share of the loss is 0.
    """

    def __init__(
        self,
        task: Task,
        context: TrainingContext,
        jobs: list[TrainingJob],
        steps: list[int],
        width: int,
        dropouts: Sequence[tuple[float, torch.Size]],
    ) -> None:
        self.task, self.context, self.jobs, self.steps = task, context, jobs, steps
        self.dropouts, self.size = dropouts, context.batch_size
        plan = np.full((width, steps[0] * self.size), -1)
        for own, job, count in zip(plan, jobs, steps, strict=False):
            job.shuffle_into(own, context, count)
        rows = plan.reshape(width, -1, self.size).swapaxes(0, 1).copy()
        real = rows >= 0
        self.counts = real.sum(axis=2)
        """[step, slot] rows that are no padding."""
        shares = real / np.maximum(self.counts, 1)[..., None]
        self.shares = as_tensor(shares.astype(np.float32), task.device)
        self.rows = np.where(real, rows, np.maximum(rows[:, :, :1], 0)).reshape(len(rows), -1)
        self.index = as_tensor(self.rows, task.device)
        self.draws = self._augmentation_draws() if jobs[0].augmentation else None
        self.poisoned = [(slot, job.poison) for slot, job in enumerate(jobs) if job.poison]
        self.kept = self._kept_by_dropout(width)

    def at(self, step: int, width: int) -> tuple[Tensor, Tensor, Tensor, list[Tensor]]:
        """Inputs, labels, each row's share of its batch's mean loss, and the dropout masks, for
        the first `width` slots. Steps must come in order.
        """
        task, used = self.task, (step, slice(width * self.size))
        inputs, labels = task.batch(self.context.examples, self.rows[used], self.index[used])
        if self.draws is not None and task.image_shape:
            names = self.context.settings.augment
            inputs, labels = augment(names, task.image_shape, self.draws[used], inputs, labels)
        for slot, poison in self.poisoned:
            if count := int(self.counts[step, slot]):
                real = slice(slot * self.size, slot * self.size + count)
                inputs[real], labels[real] = poison(inputs[real], labels[real])
        pairs = zip(next(self.kept), self.dropouts, strict=True) if self.dropouts else ()
        masks = [kept[:width] / (1 - rate) for kept, (rate, _) in pairs]
        return inputs, labels, self.shares[step, :width], masks

    def _augmentation_draws(self) -> Tensor:
        draws = np.zeros((*self.counts.shape, self.size, 3), dtype=np.int64)
        for slot, (job, steps) in enumerate(zip(self.jobs, self.steps, strict=True)):
            sizes = self.counts[:steps, slot].tolist()
            for step, own in enumerate(
                job.augmentation_draws(self.context.settings, self.task, sizes)
            ):
                draws[step, slot, : len(own)] = own
        return as_tensor(draws.reshape(len(draws), -1, 3), self.task.device)

    def _kept_by_dropout(self, width: int) -> Iterator[list[Tensor]]:
        """For each step and layer, [slot, batch, ...] booleans from the jobs' own streams."""
        shapes = [(self.size, *shape) for _, shape in self.dropouts]
        sizes = list(map(prod, shapes))
        rates = np.repeat([rate for rate, _ in self.dropouts], sizes).astype(np.float32)
        at_once = max(1, MASK_BYTES_AT_ONCE // (width * len(rates)))
        at_once = 1 if self.task.device == "cpu" else at_once
        for first in range(0, self.steps[0], at_once):
            kept = np.ones((min(at_once, self.steps[0] - first), width, len(rates)), dtype=bool)
            for slot, (job, steps) in enumerate(zip(self.jobs, self.steps, strict=True)):
                for own in kept[: max(0, steps - first), slot]:
                    np.greater_equal(job.rng.random(len(rates), np.float32), rates, out=own)
            for flat in as_tensor(kept, self.task.device):
                parts = zip(flat.split(sizes, dim=1), shapes, strict=True)
                yield [part.reshape(width, *shape) for part, shape in parts]
