"""The trainer that serves every model: a plain loop over clients."""

from collections.abc import Iterator, Sequence
from copy import deepcopy
from dataclasses import replace
from itertools import starmap

import numpy as np
import torch
from torch import Tensor, nn

from fedray.core.arrays import Array, State
from fedray.core.buffers import BufferReset, batch_norms
from fedray.core.devices import Values, split_on, to_host
from fedray.core.layout import Layout, gather, local_tensors, scatter, trainable, travelling
from fedray.core.self_trained import SelfTrained
from fedray.core.streams import torch_seeded
from fedray.tasks.task import Task
from fedray.training.algorithm import ClientView
from fedray.training.augmentation import augment
from fedray.training.convolutions import kernels_for
from fedray.training.hooks import GradientClipping, OwnTraining, SharedOnly, TaskLoss
from fedray.training.job import TrainingContext, TrainingJob
from fedray.training.optimizer import SingleStep, StackedOptimizer
from fedray.training.steering import (
    Steering,
    Trainee,
    differentiable_eval,
    enter_differentiable_eval,
)


class SequentialTrainer:
    def __init__(self, model: nn.Module, task: Task) -> None:
        self.model, self.task, self.device = model.to(task.device), task, task.device
        self.layout, self.travelling = Layout.of(model), travelling(model)
        self.local = local_tensors(model)
        self.first_local = gather(self.local) if self.local else None
        self.shared: list[Tensor] = list(trainable(model).values())
        self.parameters = self.shared + [tensor for tensor in self.local if tensor.requires_grad]
        self.moments = Layout({str(i): tuple(p.shape) for i, p in enumerate(self.parameters)})
        self.reset_buffers, self.batch_norms = BufferReset(model), batch_norms(model)
        self.kernels, self.read_only = kernels_for(model, task), _only_reads_weights(model)
        self.holding: Tensor | None = None
        """The download that the model still holds, after a job that left it unchanged."""

    def load(self, weights: Values, local: Values | None) -> None:
        """Give the model these weights and local tensors, and its first buffers."""
        self.holding = None
        self.reset_buffers()
        scatter(self.travelling, weights)
        if self.first_local is not None:
            scatter(self.local, self.first_local if local is None else local)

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
        curves = []
        for place, job in enumerate(jobs):
            if changes and self._is_one_sgd_step(job, context):
                if self.holding is not job.weights:
                    self.load(job.weights, None)
                job.trained = self._row(out, place, job)
                step = SingleStep(context.rates(1)[0], self.layout.split(job.trained))
                curves.append(self._train(job, context, step))
                self.holding = job.weights
                continue
            self.load(job.weights, job.local)
            curves.append(self._train(job, context))
            job.trained = self._write(self._row(out, place, job), job.weights if changes else None)
            if self.local:
                job.local = gather(local_tensors(self.model))
        for job, curve in zip(jobs, to_host(curves), strict=True):
            job.loss = float(curve.cumsum()[-1]) / len(curve) if len(curve) else 0.0
            if context.settings.report_losses:
                job.report = (job.report or {}) | {"losses": curve.astype(np.float32)}
        return range(len(jobs))

    def _row(self, out: Tensor | None, place: int, job: TrainingJob) -> Tensor:
        return torch.empty(len(job.weights), device=self.device) if out is None else out[place]

    def _is_one_sgd_step(self, job: TrainingJob, context: TrainingContext) -> bool:
        """As in FedSGD. The upload is then the scaled gradient, and the model need not move."""
        plain = context.settings.plain_sgd and not (context.settings.keep_optimizer or job.steer)
        return self.read_only and plain and not self.local and job.steps(context) == 1

    @torch.no_grad()
    def _write(self, row: Tensor, start: Tensor | None) -> Tensor:
        # Looked up anew, as a module may have replaced a buffer.
        first, tensors = 0, travelling(self.model) if self.layout.buffers else self.travelling
        for tensor in tensors:
            part, values = slice(first, first := first + tensor.numel()), tensor.reshape(-1)
            # Buffers go as they are: a stale change could make a variance negative.
            if start is None or first > self.layout.size:
                row[part].copy_(values)
            else:
                torch.sub(values, start[part].to(self.device), out=row[part])
        return row

    def _train(
        self, job: TrainingJob, context: TrainingContext, single: SingleStep | None = None
    ) -> Tensor:
        """Returns the loss of each step."""
        batches = self._usable_batches(job, context)
        stack_of_one = [parameter.detach()[None] for parameter in self.parameters]
        with torch_seeded(job.rng, self.device):
            task_loss, hooks = self._start(job, context, len(batches))
            rates = context.rates(len(batches))
            optimizer = single or StackedOptimizer(
                context.settings, self.moments, stack_of_one, [job.optimizer], rates
            )
            self.model.train()
            for layer in self.batch_norms if len(job.rows) == 1 else ():
                layer.eval()
            for inputs, labels in self._batches(job, context, batches):
                self._step(inputs, labels, hooks, optimizer)

        report: State = {}
        for hook in hooks:
            report = hook.finish(report)
        job.optimizer, job.report = optimizer.state(0), report or None
        return torch.stack(task_loss.curve).flatten() if batches else self.shared[0].new_zeros(0)

    def _start(
        self, job: TrainingJob, context: TrainingContext, steps: int
    ) -> tuple[TaskLoss, list[Steering]]:
        """The job's hooks in order: the loss, any attacks, clipping, and the client algorithm."""
        model, settings = self.model, context.settings
        if job.view is None:
            algorithm = settings.client_algorithm.start(self.parameters, ClientView())
        else:
            job.view.steps, job.view.rate = steps, settings.mean_rate(*context.progress, steps)
            algorithm = SharedOnly(settings.algorithm.start(self.shared, job.view), self.shared)
        if isinstance(model, SelfTrained):
            task_loss: TaskLoss = OwnTraining(model, context.loss, job.feedback or {})
        else:
            task_loss = TaskLoss(model, context.loss)
        hooks: list[Steering] = [task_loss]
        if job.steer:
            # In evaluation mode, so that an attack's own passes leave no trace in BatchNorm.
            with differentiable_eval(model):
                steerings = job.steer(self._trainee(job, context))
            hooks += [SharedOnly(one, self.shared) for one in steerings]
        if settings.max_grad_norm:
            hooks.append(GradientClipping(settings.max_grad_norm))
        return task_loss, [*hooks, algorithm]

    def _step(
        self,
        inputs: Tensor,
        labels: Tensor,
        hooks: list[Steering],
        optimizer: StackedOptimizer | SingleStep,
    ) -> None:
        loss = torch.zeros(())
        with self.kernels.training():
            for hook in hooks:
                loss = hook.loss(loss, inputs, labels)
        gradients = list(torch.autograd.grad(loss, self.parameters, materialize_grads=True))
        for index in range(len(gradients)):
            if gradients[index].ndim == 4:  # A hook may count on the usual layout.
                gradients[index] = gradients[index].contiguous()
        for hook in hooks:
            gradients = hook.gradients(gradients)
        optimizer.step([gradient[None] for gradient in gradients])
        with torch.no_grad():
            for hook in hooks:
                hook.after_step()

    def _batches(
        self, job: TrainingJob, context: TrainingContext, batches: list[Array]
    ) -> Iterator[tuple[Tensor, Tensor]]:
        """All that the steps need of the host goes to the device before the first."""
        made, settings = self.task.training_batches(context.examples, batches), context.settings
        if job.crafted:
            inputs, labels = (whole.to(self.device) for whole in job.crafted)
            places = split_on(self.device, [np.searchsorted(job.rows, rows) for rows in batches])
            made = ((inputs[own], labels[own]) for own in places)
        if job.augmentation and (shape := self.task.image_shape):
            draws = job.augmentation_draws(settings, self.task, map(len, batches))
            pairs = zip(split_on(self.device, draws), made, strict=True)
            made = (augment(settings.augment, shape, own, *batch) for own, batch in pairs)
        return starmap(job.poison, made) if job.poison else made

    def _usable_batches(self, job: TrainingJob, context: TrainingContext) -> list[Array]:
        """BatchNorm finds no variance in one row, so such a last batch is left out. A client that
        has only one row trains with the running statistics instead.
        """
        batches = job.batches(context)
        if not self.batch_norms or len(job.rows) == 1:
            return batches
        return [rows for rows in batches if len(rows) > 1]

    def _trainee(self, job: TrainingJob, context: TrainingContext) -> Trainee:
        def clean_batches() -> Iterator[tuple[Tensor, Tensor]]:
            cuts = range(context.batch_size, len(job.rows), context.batch_size)
            return self.task.batches(context.examples, np.split(job.rows, cuts))

        def download() -> list[Tensor]:
            return self.layout.split(job.weights.to(self.device, copy=True))

        def train_honestly() -> list[Tensor]:
            honest = TrainingJob(job.weights, job.rows, *deepcopy((job.rng, job.optimizer)))
            honest.augmentation = deepcopy(job.augmentation)
            self.load(job.weights, job.local)
            self._train(honest, replace(context, settings=context.settings.without_client_state()))
            trained = [parameter.detach().clone() for parameter in self.shared]
            self.load(job.weights, job.local)
            enter_differentiable_eval(self.model)
            return trained

        return Trainee(
            self.model, self.shared, download, clean_batches, context.loss, train_honestly
        )


def _only_reads_weights(model: nn.Module) -> bool:
    """Whether it is made of torch's own layers, none of which changes a tensor as it runs."""
    return not any(
        not type(layer).__module__.startswith("torch.nn.modules.")
        or layer._forward_hooks
        or layer._forward_pre_hooks
        or layer._buffers
        or getattr(layer, "max_norm", None)
        for layer in model.modules()
    )
