"""The fast path: a cohort of clients trained at once, with stacked weights.

A lesson's bits may depend on the shape of the stack, but on nothing in the other slots.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from math import prod

import numpy as np
import torch
from torch import Tensor, nn

from fedray.core.arrays import Array
from fedray.core.layout import Layout
from fedray.tasks.task import Task
from fedray.training.dense import DenseStack, is_dense
from fedray.training.lessons import Course, Lesson, Loss, Trained
from fedray.training.optimizer import StackedOptimizer
from fedray.training.stacking import StackedModel

FIXED_WIDTH = 8
# A stack of one takes other kernels, with other rounding.
NARROWEST = 2
WIDEST = 128
STACKED_WEIGHTS = 2**20


class Cohorts:
    def __init__(self, model: nn.Module, task: Task, device: str) -> None:
        self.task, self.device = task, device
        self.layout = Layout.of(model)
        self.model: DenseStack | StackedModel
        if dense := is_dense(model, task.input_shape):
            self.model = DenseStack(model, prod(task.input_shape))
        else:
            sample, _ = task.batch(task.splits["train"], np.zeros(2, dtype=np.int64), device)
            self.model = StackedModel(model.to(device), sample)
        # Only there do the bits not depend on the width, so that no slot need be wasted.
        self.elastic = dense and device == "cpu" and torch.get_num_threads() == 1
        widest = max(4, min(WIDEST, STACKED_WEIGHTS // self.layout.size))
        self.width = widest if self.elastic else FIXED_WIDTH

    def train(self, lessons: Sequence[Lesson], course: Course) -> Trained:
        count = len(lessons)
        trained = Trained.blank(count, self.layout.size)
        longest_first = sorted(range(count), key=lambda place: -lessons[place].steps(course))
        for first in range(0, count, self.width):
            places = longest_first[first : first + self.width]
            self._train_stack([lessons[place] for place in places], places, course, trained)
        return trained

    def _train_stack(
        self, lessons: list[Lesson], places: list[int], course: Course, trained: Trained
    ) -> None:
        active = len(lessons)
        narrowest = NARROWEST if self.elastic else self.width
        dummy = replace(lessons[0], rows=lessons[0].rows[:0], optimizer=None, poison=None)
        lessons = lessons + [dummy] * (narrowest - active)
        steps = [lesson.steps(course) for lesson in lessons]
        rows, shares = self._plan(lessons, course)
        weights = self._stack(lessons)
        states = [lesson.optimizer for lesson in lessons]
        optimizer = StackedOptimizer(course.settings, self.layout, weights, states)
        totals, curves = np.zeros(len(lessons)), np.zeros((len(lessons), steps[0]), np.float32)
        width = len(lessons)

        for step in range(steps[0]):
            if width > max(active, narrowest):
                width = max(active, narrowest)
                weights = [tensor[:width] for tensor in weights]
            share = shares[step, :width]
            inputs, labels = self._batch(lessons[:active], course, rows[step, :width], share)
            masks = self._masks(lessons[:active], width, course.batch_size)
            objective = partial(_shares_of_loss, course.loss, labels, share)
            if isinstance(self.model, DenseStack) and course.settings.plain_sgd:
                rate = course.settings.rate
                losses, _ = self.model.backward(weights, inputs, masks, objective, rate)
            else:
                losses, gradients = self.model.backward(weights, inputs, masks, objective)
                optimizer.step(gradients)
            curves[:width, step] = losses.cpu().numpy().sum(axis=1)
            totals[:width] += curves[:width, step]

            # A lesson leaves with its last step; what its slot does afterwards is never read.
            done = [slot for slot in range(active) if steps[slot] == step + 1]
            if done:
                active = done[0]
                self._unstack(weights, done, [places[slot] for slot in done], trained.weights)
                for slot in done:
                    trained.losses[places[slot]] = float(totals[slot]) / steps[slot]
                    trained.optimizers[places[slot]] = optimizer.state(slot)
                    if course.settings.report_losses:
                        trained.reports[places[slot]] = {"losses": curves[slot, : step + 1].copy()}

    def _plan(self, lessons: list[Lesson], course: Course) -> tuple[Array, Tensor]:
        """[step, slot, batch] row numbers, and each row's share of its batch's mean loss."""
        plan = np.full((len(lessons), lessons[0].steps(course) * course.batch_size), -1)
        for slot, lesson in enumerate(lessons):
            lesson.shuffle_into(plan[slot], course)
        rows = plan.reshape(len(lessons), -1, course.batch_size).swapaxes(0, 1).copy()
        real = rows >= 0
        shares = (real / np.maximum(real.sum(axis=2, keepdims=True), 1)).astype(np.float32)
        padded = np.where(real, rows, np.maximum(rows[:, :, :1], 0))
        return padded, torch.from_numpy(shares).to(self.device)

    def _stack(self, lessons: list[Lesson]) -> list[Tensor]:
        weights, start = [], 0
        for size, shape in zip(self.layout.sizes, self.layout.shapes.values(), strict=True):
            flat = torch.empty(len(lessons) * size)
            parts = [lesson.weights[start : start + size] for lesson in lessons]
            np.concatenate(parts, out=flat.numpy())
            weights.append(flat.view(len(lessons), *shape).to(self.device))
            start += size
        return weights

    def _unstack(
        self, weights: list[Tensor], slots: list[int], places: list[int], out: Array
    ) -> None:
        start = 0
        for tensor, size in zip(weights, self.layout.sizes, strict=True):
            finished = tensor[slots[0] : slots[-1] + 1].view(-1, size)
            out[places, start : start + size] = finished.cpu().numpy()
            start += size

    def _batch(
        self, lessons: list[Lesson], course: Course, rows: Array, shares: Tensor
    ) -> tuple[Tensor, Tensor]:
        inputs, labels = self.task.batch(course.examples, rows.ravel(), self.device)
        for slot, lesson in enumerate(lessons):
            if lesson.poison:
                start = slot * course.batch_size
                real = slice(start, start + int(shares[slot].count_nonzero()))
                inputs[real], labels[real] = lesson.poison(inputs[real], labels[real])
        return inputs, labels

    def _masks(self, lessons: list[Lesson], width: int, batch_size: int) -> list[Tensor]:
        masks = []
        for rate, shape in self.model.dropouts:
            draws = np.ones((width, batch_size, *shape), dtype=np.float32)
            for slot, lesson in enumerate(lessons):
                lesson.rng.random(dtype=np.float32, out=draws[slot])
            masks.append(torch.from_numpy(draws >= rate).to(self.device) / (1 - rate))
        return masks


def _shares_of_loss(loss: Loss, labels: Tensor, shares: Tensor, outputs: Tensor) -> Tensor:
    return loss(outputs, labels).view_as(shares) * shares
