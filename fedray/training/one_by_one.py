"""The path that serves every model: a plain loop over clients."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from fedray.core.arrays import Array
from fedray.core.layout import Layout, assign, flatten, trainable
from fedray.core.streams import torch_seeded
from fedray.tasks.task import Task
from fedray.training.lessons import Course, Lesson, Trained
from fedray.training.optimizer import StackedOptimizer
from fedray.training.steering import Trainee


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
            self.reset_counters()
            self._train(lesson, course, trained)
            if self.device == "cpu":
                flatten(self.model, out=torch.from_numpy(row))
            else:
                row[:] = flatten(self.model).cpu().numpy()
        return trained

    def reset_counters(self) -> None:
        """What an earlier job counted must not reach the next."""
        for counter, initial in self.counters.items():
            counter.copy_(initial)

    def _train(self, lesson: Lesson, course: Course, trained: Trained) -> None:
        parameters = list(trainable(self.model).values())
        stack_of_one = [parameter.detach()[None] for parameter in parameters]
        optimizer = StackedOptimizer(course.settings, self.layout, stack_of_one, [lesson.optimizer])
        batches = self._usable(lesson.batches(course))
        total = torch.zeros((), device=self.device)
        with torch_seeded(lesson.rng, self.device):
            # In evaluation mode, so that an attack's own passes leave no trace in BatchNorm.
            self.model.eval()
            steerings = (
                lesson.steer(self._trainee(parameters, lesson, course)) if lesson.steer else []
            )
            self.model.train()
            for rows in batches:
                inputs, labels = self.task.batch(course.examples, rows, self.device)
                if lesson.poison:
                    inputs, labels = lesson.poison(inputs, labels)
                loss = course.loss(self.model(inputs), labels).mean()
                total += loss.detach()
                for steering in steerings:
                    loss = steering.loss(loss, inputs, labels)
                gradients = list(torch.autograd.grad(loss, parameters, materialize_grads=True))
                for steering in steerings:
                    gradients = steering.gradients(gradients)
                optimizer.step([gradient[None] for gradient in gradients])
                del gradients  # Or two sets are alive during the next backward pass.
                with torch.no_grad():
                    for steering in steerings:
                        steering.after_step()
        trained.losses.append(total.item() / max(1, len(batches)))
        trained.optimizers.append(optimizer.state(0))

    def _usable(self, batches: list[Array]) -> list[Array]:
        """BatchNorm finds no variance in one example."""
        return [rows for rows in batches if len(rows) > 1 or not self.layout.statistics]

    def _trainee(self, parameters: list[nn.Parameter], lesson: Lesson, course: Course) -> Trainee:
        def clean_batches() -> Iterator[tuple[Tensor, Tensor]]:
            for start in range(0, len(lesson.rows), course.batch_size):
                rows = lesson.rows[start : start + course.batch_size]
                yield self.task.batch(course.examples, rows, self.device)

        download = [parameter.detach().clone() for parameter in parameters]
        return Trainee(self.model, parameters, download, clean_batches, course.loss)
