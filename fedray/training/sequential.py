"""The trainer that serves every model: a plain loop over clients."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from fedray.core.arrays import Array, State
from fedray.core.buffers import BufferReset, batch_norms
from fedray.core.layout import Layout, gather, local_tensors, scatter, trainable, travelling
from fedray.core.self_trained import SelfTrained
from fedray.core.streams import torch_seeded
from fedray.tasks.task import Task
from fedray.training.hooks import GradientClipping, OwnTraining, SharedOnly, TaskLoss
from fedray.training.job import TrainingContext, TrainingJob, output_rows
from fedray.training.optimizer import StackedOptimizer
from fedray.training.steering import Steering, Trainee
from fedray.training.wide_layers import accelerated, wide_layers


class SequentialTrainer:
    def __init__(self, model: nn.Module, task: Task, device: str) -> None:
        self.model, self.task, self.device = model.to(device), task, device
        self.layout, self.travelling = Layout.of(model), travelling(model)
        self.wide = wide_layers(model, device)
        self.local = local_tensors(model)
        self.first_local = gather(self.local).cpu().numpy() if self.local else None
        self.shared: list[Tensor] = list(trainable(model).values())
        self.parameters = self.shared + [tensor for tensor in self.local if tensor.requires_grad]
        self.moments = Layout({str(i): tuple(p.shape) for i, p in enumerate(self.parameters)})
        self.reset_buffers, self.batch_norms = BufferReset(model), batch_norms(model)

    def train(
        self,
        jobs: Sequence[TrainingJob],
        context: TrainingContext,
        out: Array | None = None,
        changes: bool = False,
    ) -> None:
        """Each job gets its results. With `changes`, its weights come as changes to its start."""
        for job, row in zip(jobs, output_rows(jobs, out), strict=True):
            self.reset_buffers()
            scatter(self.travelling, job.weights)
            if self.first_local is not None:
                scatter(self.local, self.first_local if job.local is None else job.local)
            with accelerated(self.wide):
                self._train(job, context)
            self._write(row, job.weights if changes else None)
            job.trained = row
            if self.local:
                job.local = gather(local_tensors(self.model)).cpu().numpy()

    def _write(self, row: Array, start: Array | None) -> None:
        # Looked up anew, as a module may have replaced a buffer.
        first, tensors = 0, travelling(self.model) if self.layout.buffers else self.travelling
        with np.errstate(all="ignore"):
            for tensor in tensors:
                part, values = slice(first, first := first + tensor.numel()), tensor.detach().cpu()
                # Buffers go as they are: a stale change could make a variance negative.
                if start is None or first > self.layout.size:
                    row[part] = values.numpy().ravel()
                else:
                    np.subtract(values.numpy().ravel(), start[part], out=row[part])

    def _train(self, job: TrainingJob, context: TrainingContext) -> None:
        stack_of_one = [parameter.detach()[None] for parameter in self.parameters]
        optimizer = StackedOptimizer(context.settings, self.moments, stack_of_one, [job.optimizer])
        batches = self._usable_batches(job, context)
        with torch_seeded(job.rng, self.device):
            task_loss, hooks = self._start(job, context)
            self.model.train()
            for layer in self.batch_norms if len(job.rows) == 1 else ():
                layer.eval()
            for rows in batches:
                self._step(*self._batch(job, context, rows), hooks, optimizer)

        total = sum(task_loss.curve, torch.zeros((), device=self.device))
        job.loss, job.optimizer = total.item() / max(1, len(batches)), optimizer.state(0)
        report: State = {}
        for hook in hooks:
            report = hook.finish(report)
        if context.settings.report_losses:
            report["losses"] = np.array([loss.item() for loss in task_loss.curve], dtype=np.float32)
        job.report = report or None

    def _start(self, job: TrainingJob, context: TrainingContext) -> tuple[TaskLoss, list[Steering]]:
        """The job's hooks in order: the loss, any attacks, clipping, and the client algorithm."""
        model, settings = self.model, context.settings
        algorithm = settings.client_algorithm.start(self.parameters)
        if isinstance(model, SelfTrained):
            task_loss: TaskLoss = OwnTraining(model, context.loss, job.feedback or {})
        else:
            task_loss = TaskLoss(model, context.loss)
        hooks: list[Steering] = [task_loss]
        if job.steer:
            # In evaluation mode, so that an attack's own passes leave no trace in BatchNorm.
            model.eval()
            hooks += [
                SharedOnly(one, len(self.shared)) for one in job.steer(self._trainee(job, context))
            ]
        if settings.max_grad_norm:
            hooks.append(GradientClipping(settings.max_grad_norm))
        return task_loss, [*hooks, algorithm]

    def _step(
        self, inputs: Tensor, labels: Tensor, hooks: list[Steering], optimizer: StackedOptimizer
    ) -> None:
        loss = torch.zeros(())
        for hook in hooks:
            loss = hook.loss(loss, inputs, labels)
        gradients = list(torch.autograd.grad(loss, self.parameters, materialize_grads=True))
        for hook in hooks:
            gradients = hook.gradients(gradients)
        optimizer.step([gradient[None] for gradient in gradients])
        with torch.no_grad():
            for hook in hooks:
                hook.after_step()

    def _batch(
        self, job: TrainingJob, context: TrainingContext, rows: Array
    ) -> tuple[Tensor, Tensor]:
        inputs, labels = self.task.batch(context.examples, rows, self.device)
        if job.crafted:
            places = torch.from_numpy(np.searchsorted(job.rows, rows))
            inputs, labels = (whole[places].to(self.device) for whole in job.crafted)
        return job.poison(inputs, labels) if job.poison else (inputs, labels)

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
            for start in range(0, len(job.rows), context.batch_size):
                rows = job.rows[start : start + context.batch_size]
                yield self.task.batch(context.examples, rows, self.device)

        download = [parameter.detach().clone() for parameter in self.shared]
        return Trainee(self.model, self.shared, download, clean_batches, context.loss)
