"""The trainer for small models: many clients at once, with their weights stacked.

A job's bits may depend on the shape of the stack, but on nothing in the other slots.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from math import prod

import numpy as np
import torch
from torch import Tensor, nn

from fedray.core.devices import to_host
from fedray.core.layout import Layout
from fedray.tasks.task import Task
from fedray.training.algorithm import ClientView
from fedray.training.dense import DenseStack, is_dense
from fedray.training.job import TrainingContext, TrainingJob
from fedray.training.optimizer import StackedOptimizer
from fedray.training.stacked_batches import StackedBatches
from fedray.training.stacking import Objective, StackedModel

CPU_WIDTH = 8
# A stack of one takes other kernels, with other rounding.
NARROWEST = 2
WIDEST = 128
STACKED_WEIGHTS = 2**20


class BatchedTrainer:
    def __init__(self, model: nn.Module, task: Task, width: int = CPU_WIDTH) -> None:
        """`width` is that of every stack, unless the bits are known not to depend on it."""
        self.task, self.device = task, task.device
        self.layout = Layout.of(model)
        self.model: DenseStack | StackedModel
        if dense := is_dense(model, task.input_shape):
            self.model = DenseStack(model, prod(task.input_shape))
        else:
            sample, _ = task.batch(task.splits["train"], np.zeros(2, dtype=np.int64))
            self.model = StackedModel(model.to(self.device), sample)
        # The stack may narrow as jobs finish only where the bits don't depend on its width.
        self.elastic = dense and self.device == "cpu" and torch.get_num_threads() == 1
        widest = max(4, min(WIDEST, STACKED_WEIGHTS // self.layout.size))
        self.width = widest if self.elastic else width

    def train(
        self,
        jobs: Sequence[TrainingJob],
        context: TrainingContext,
        out: Tensor | None = None,
        changes: bool = False,
    ) -> Sequence[int]:
        """Each job gets its results. With `changes`, its weights come as changes to its start.

        Returns which job each row of `out` was used for.
        """
        out = torch.empty(len(jobs), self.layout.size, device=self.device) if out is None else out
        steps = [job.steps(context) for job in jobs]
        longest_first = sorted(range(len(jobs)), key=lambda place: -steps[place])
        for first in range(0, len(jobs), self.width):
            places = longest_first[first : first + self.width]
            stack, rows = [jobs[place] for place in places], out[first : first + self.width]
            self._train_stack(stack, [steps[place] for place in places], context, rows)
            for start, slots in self._starts(stack) if changes else ():
                rows[slots].sub_(start)
            for job, row in zip(stack, rows.unbind(), strict=True):
                job.trained = row
        return longest_first

    def _train_stack(
        self, jobs: list[TrainingJob], steps: list[int], context: TrainingContext, out: Tensor
    ) -> None:
        active, settings = len(jobs), context.settings
        narrowest = NARROWEST if self.elastic else self.width
        dummies = [replace(jobs[0], optimizer=None)] * (narrowest - active)
        weights, width = self._stack(jobs + dummies, settings.plain_sgd), active + len(dummies)
        batches = StackedBatches(self.task, context, jobs, steps, width, self.model.dropouts)
        states = [job.optimizer for job in jobs + dummies]
        rates = context.rates(steps[0])
        optimizer = StackedOptimizer(settings, self.layout, weights, states, rates)
        algorithm = settings.client_algorithm.start(weights, ClientView())
        step_losses = []

        for step in range(steps[0]):
            if width > max(active, narrowest):
                width = max(active, narrowest)
                weights = [tensor[:width] for tensor in weights]
            inputs, labels, shares, masks = batches.at(step, width)
            objective = Objective(context.loss, labels, shares)
            if isinstance(self.model, DenseStack) and settings.plain_sgd:
                losses, _ = self.model.backward(weights, inputs, masks, objective, rates[step])
            else:
                losses, gradients = self.model.backward(weights, inputs, masks, objective)
                optimizer.step(algorithm.gradients(list(gradients)))
            step_losses.append(losses)

            # A job's weights are taken after its last step; its slot may then go on unread.
            if steps[active - 1] == step + 1:
                done = slice(steps.index(step + 1), active)
                active = done.start
                parts = [tensor[done].reshape(done.stop - active, -1) for tensor in weights]
                torch.cat(parts, dim=1, out=out[done])
                for slot in range(done.start, done.stop):
                    jobs[slot].optimizer = optimizer.state(slot)
        _note_losses(jobs, steps, step_losses, bool(settings.report_losses))

    def _starts(self, jobs: list[TrainingJob]) -> list[tuple[Tensor, slice]]:
        """Each run of neighbours that start from the same weights."""
        cuts = [i for i, job in enumerate(jobs) if not i or job.weights is not jobs[i - 1].weights]
        return [
            (jobs[low].weights.to(self.device), slice(low, high))
            for low, high in pairwise([*cuts, len(jobs)])
        ]

    def _stack(self, jobs: list[TrainingJob], may_transpose: bool) -> list[Tensor]:
        """An optimizer's moments are never transposed, so weights that have some aren't either."""
        runs = [
            self.layout.split(start.expand(slots.stop - slots.start, -1))
            for start, slots in self._starts(jobs)
        ]
        stacks = zip(zip(*runs, strict=True), self.model.transposed, strict=True)
        return [
            torch.cat([part.mT for part in parts]).mT
            if transposed and may_transpose
            else torch.cat(parts)
            for parts, transposed in stacks
        ]


def _note_losses(
    jobs: list[TrainingJob], steps: list[int], step_losses: list[Tensor], report: bool
) -> None:
    curves = np.zeros((len(step_losses[0]), steps[0]), dtype=np.float32)
    for step, losses in enumerate(to_host(step_losses)):
        curves[: len(losses), step] = losses.sum(axis=1)
    totals = curves.cumsum(axis=1, dtype=np.float64)[range(len(jobs)), np.subtract(steps, 1)]
    for job, count, total, curve in zip(jobs, steps, totals.tolist(), curves, strict=False):
        job.loss = total / count
        if report:
            job.report = {"losses": curve[:count].copy()}
