"""The path that serves every model: a plain loop over clients."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import nn

from fedray.core.layout import Layout, assign, flatten, trainable
from fedray.core.streams import torch_seeded
from fedray.tasks.task import Task
from fedray.training.lessons import Course, Lesson, Trained
from fedray.training.optimizer import StackedOptimizer


class OneByOne:
    def __init__(self, model: nn.Module, task: Task, device: str) -> None:
        self.model, self.task, self.device = model.to(device), task, device
        self.layout = Layout.of(model)
        self.counters = {
            buffer: buffer.clone() for buffer in model.buffers() if not buffer.is_floating_point()
        }

    def train(self, lessons: Sequence[Lesson], course: Course) -> Trained:
        weights = np.empty((len(lessons), len(lessons[0].weights)), dtype=np.float32)
        trained = Trained(weights, [], [])
        for lesson, row in zip(lessons, weights, strict=True):
            row[:] = lesson.weights
            assign(self.model, torch.from_numpy(row))
            # What an earlier job counted must not reach this one.
            for counter, initial in self.counters.items():
                counter.copy_(initial)
            self._train(lesson, course, trained)
            row[:] = flatten(self.model).cpu().numpy()
        return trained

    def _train(self, lesson: Lesson, course: Course, trained: Trained) -> None:
        parameters = list(trainable(self.model).values())
        stack_of_one = [parameter.detach()[None] for parameter in parameters]
        optimizer = StackedOptimizer(course.settings, self.layout, stack_of_one, [lesson.optimizer])
        batches = lesson.batches(course)
        if any(isinstance(layer, nn.BatchNorm1d) for layer in self.model.modules()):
            # One example has no variance.
            batches = [rows for rows in batches if len(rows) > 1]

        total = torch.zeros((), device=self.device)
        self.model.train()
        with torch_seeded(lesson.rng, self.device):
            for rows in batches:
                inputs, labels = self.task.batch(course.examples, rows, self.device)
                if lesson.poison:
                    inputs, labels = lesson.poison(inputs, labels)
                loss = course.loss(self.model(inputs), labels).mean()
                gradients = torch.autograd.grad(loss, parameters, materialize_grads=True)
                optimizer.step([gradient[None] for gradient in gradients])
                total += loss.detach()
        trained.losses.append(total.item() / max(1, len(batches)))
        trained.optimizers.append(optimizer.state(0))
