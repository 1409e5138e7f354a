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

from fedray.core.arrays import Array
from fedray.core.layout import Layout
from fedray.tasks.task import Task
from fedray.training.dense import DenseStack, is_dense
from fedray.training.job import TrainingContext, TrainingJob, output_rows
from fedray.training.optimizer import StackedOptimizer
from fedray.training.stacking import Objective, StackedModel

FIXED_WIDTH = 8
# A stack of one takes other kernels, with other rounding.
NARROWEST = 2
WIDEST = 128
STACKED_WEIGHTS = 2**20


class BatchedTrainer:
    def __init__(self, model: nn.Module, task: Task, device: str) -> None:
        self.task, self.device = task, device
        self.layout = Layout.of(model)
        self.model: DenseStack | StackedModel
        if dense := is_dense(model, task.input_shape):
            self.model = DenseStack(model, prod(task.input_shape))
        else:
            sample, _ = task.batch(task.splits["train"], np.zeros(2, dtype=np.int64), device)
            self.model = StackedModel(model.to(device), sample)
        # The stack may narrow as jobs finish only where the bits don't depend on its width.
        self.elastic = dense and device == "cpu" and torch.get_num_threads() == 1
        widest = max(4, min(WIDEST, STACKED_WEIGHTS // self.layout.size))
        self.width = widest if self.elastic else FIXED_WIDTH

    def train(
        self,
        jobs: Sequence[TrainingJob],
        context: TrainingContext,
        out: Array | None = None,
        changes: bool = False,
    ) -> None:
        """Each job gets its results. With `changes`, its weights come as changes to its start."""
        out = output_rows(jobs, out)
        steps = [job.steps(context) for job in jobs]
        longest_first = sorted(range(len(jobs)), key=lambda place: -steps[place])
        for first in range(0, len(jobs), self.width):
            places = longest_first[first : first + self.width]
            stack = [jobs[place] for place in places]
            self._train_stack(stack, [steps[place] for place in places], places, context, out)
            with np.errstate(all="ignore"):
                for job, place in zip(stack, places, strict=True):
                    job.trained = out[place]
                    if changes:
                        job.trained -= job.weights

    def _train_stack(
        self,
        jobs: list[TrainingJob],
        steps: list[int],
        places: list[int],
        context: TrainingContext,
        out: Array,
    ) -> None:
        active, settings = len(jobs), context.settings
        narrowest = NARROWEST if self.elastic else self.width
        if active < narrowest:
            dummy = replace(jobs[0], rows=jobs[0].rows[:0], optimizer=None, poison=None)
            jobs = jobs + [dummy] * (narrowest - active)
        rows, shares = self._plan(jobs, steps, context)
        weights, width = self._stack(jobs), len(jobs)
        states = [job.optimizer for job in jobs]
        optimizer = StackedOptimizer(settings, self.layout, weights, states)
        algorithm = settings.client_algorithm.start(weights)
        curves = np.zeros((width, steps[0]), dtype=np.float32)

        for step in range(steps[0]):
            if width > max(active, narrowest):
                width = max(active, narrowest)
                weights = [tensor[:width] for tensor in weights]
            share = shares[step, :width]
            inputs, labels = self._batch(jobs[:active], context, rows[step, :width], share)
            masks = self._masks(jobs[:active], width, context.batch_size)
            objective = Objective(context.loss, labels, share)
            if isinstance(self.model, DenseStack) and settings.plain_sgd:
                losses, _ = self.model.backward(weights, inputs, masks, objective, settings.rate)
            else:
                losses, gradients = self.model.backward(weights, inputs, masks, objective)
                optimizer.step(algorithm.gradients(list(gradients)))
            curves[:width, step] = losses.cpu().numpy().sum(axis=1)

            # A job's weights are taken after its last step; its slot may then go on unread.
            if steps[active - 1] == step + 1:
                done = slice(steps.index(step + 1), active)
                self._unstack(weights, done, places[done], out)
                totals = curves[done, : step + 1].cumsum(axis=1, dtype=np.float64)[:, -1].tolist()
                for slot, total in enumerate(totals, start=done.start):
                    job = jobs[slot]
                    job.loss, job.optimizer = total / (step + 1), optimizer.state(slot)
                    if settings.report_losses:
                        job.report = {"losses": curves[slot, : step + 1].copy()}
                active = done.start

    def _plan(
        self, jobs: list[TrainingJob], steps: list[int], context: TrainingContext
    ) -> tuple[Array, Tensor]:
        """[step, slot, batch] row numbers, and each row's share of its batch's mean loss."""
        plan = np.full((len(jobs), steps[0] * context.batch_size), -1)
        for own, job, count in zip(plan, jobs, steps, strict=False):
            job.shuffle_into(own, context, count)
        rows = plan.reshape(len(jobs), -1, context.batch_size).swapaxes(0, 1).copy()
        real = rows >= 0
        shares = (real / np.maximum(real.sum(axis=2, keepdims=True), 1)).astype(np.float32)
        padded = np.where(real, rows, np.maximum(rows[:, :, :1], 0))
        return padded, torch.from_numpy(shares).to(self.device)

    def _stack(self, jobs: list[TrainingJob]) -> list[Tensor]:
        starts = [job.weights for job in jobs]
        # Neighbours that start from one version are filled in one go.
        cuts = [
            slot for slot, start in enumerate(starts) if not slot or start is not starts[slot - 1]
        ]
        weights, first = [], 0
        for size, shape in zip(self.layout.sizes, self.layout.shapes.values(), strict=True):
            stacked = torch.empty(len(jobs), size)
            rows, part = stacked.numpy(), slice(first, first := first + size)
            for low, high in pairwise([*cuts, len(jobs)]):
                rows[low:high] = starts[low][part]
            weights.append(stacked.view(len(jobs), *shape).to(self.device))
        return weights

    def _unstack(self, weights: list[Tensor], slots: slice, places: list[int], out: Array) -> None:
        first = 0
        for tensor, size in zip(weights, self.layout.sizes, strict=True):
            out[places, first : (first := first + size)] = (
                tensor[slots].cpu().numpy().reshape(-1, size)
            )

    def _batch(
        self, jobs: list[TrainingJob], context: TrainingContext, rows: Array, shares: Tensor
    ) -> tuple[Tensor, Tensor]:
        inputs, labels = self.task.batch(context.examples, rows.ravel(), self.device)
        for slot, job in enumerate(jobs):
            if job.poison:
                start = slot * context.batch_size
                real = slice(start, start + int(shares[slot].count_nonzero()))
                inputs[real], labels[real] = job.poison(inputs[real], labels[real])
        return inputs, labels

    def _masks(self, jobs: list[TrainingJob], width: int, batch_size: int) -> list[Tensor]:
        masks = []
        for rate, shape in self.model.dropouts:
            draws = np.ones((width, batch_size, *shape), dtype=np.float32)
            for slot, job in enumerate(jobs):
                job.rng.random(dtype=np.float32, out=draws[slot])
            masks.append(torch.from_numpy(draws >= rate).to(self.device) / (1 - rate))
        return masks
