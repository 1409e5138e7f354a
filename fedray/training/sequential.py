"""The path that serves every model: a plain loop over clients."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from fedray.core.arrays import Array
from fedray.core.buffers import BufferReset, batch_norms
from fedray.core.layout import Layout, gather, local_tensors, scatter, trainable, travelling
from fedray.core.shapes import checked_like
from fedray.core.streams import torch_seeded
from fedray.models.self_trained import SelfTrained
from fedray.tasks.task import Task
from fedray.training.job import TrainingContext, TrainingJob, Trained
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
    ) -> Trained:
        trained = Trained.blank(len(jobs), len(jobs[0].weights), out)
        for place, (job, row) in enumerate(zip(jobs, trained.weights, strict=True)):
            self.reset_buffers()
            scatter(self.travelling, job.weights)
            if self.first_local is not None:
                scatter(self.local, self.first_local if job.local is None else job.local)
            with accelerated(self.wide):
                self._train(job, context, trained, place)
            self._write(row, job.weights if changes else None)
            if self.local:
                job.local = gather(local_tensors(self.model)).cpu().numpy()
        return trained

    def _write(self, row: Array, start: Array | None) -> None:
        # Looked up anew, as a module may have replaced a buffer.
        first, tensors = 0, travelling(self.model) if self.layout.statistics else self.travelling
        with np.errstate(all="ignore"):
            for tensor in tensors:
                part, values = slice(first, first := first + tensor.numel()), tensor.detach().cpu()
                # Statistics go as they are: a stale change could make a variance negative.
                if start is None or first > self.layout.size:
                    row[part] = values.numpy().ravel()
                else:
                    np.subtract(values.numpy().ravel(), start[part], out=row[part])

    def _train(self, job: TrainingJob, context: TrainingContext, trained: Trained, place: int) -> None:
        model, settings = self.model, context.settings
        stack_of_one = [parameter.detach()[None] for parameter in self.parameters]
        optimizer = StackedOptimizer(settings, self.moments, stack_of_one, [job.optimizer])
        batches = self._usable(job, context)
        total, curve = torch.zeros((), device=self.device), []
        with torch_seeded(job.rng, self.device):
            if isinstance(model, SelfTrained):
                model.heed(job.feedback or {})
            steerings = []
            if job.steer:
                # In evaluation mode, so that an attack's own passes leave no trace in BatchNorm.
                model.eval()
                steerings = job.steer(self._trainee(job, context))
            model.train()
            for layer in self.batch_norms if len(job.rows) == 1 else ():
                layer.eval()
            for rows in batches:
                inputs, labels = self._batch(job, context, rows)
                curve.append(self._step(inputs, labels, context, optimizer, steerings))
                total += curve[-1]
        trained.losses[place] = total.item() / max(1, len(batches))
        trained.optimizers[place] = optimizer.state(0)
        report = model.report() if isinstance(model, SelfTrained) else {}
        if settings.report_losses:
            report["losses"] = np.array([loss.item() for loss in curve], dtype=np.float32)
        trained.reports[place] = report or None

    def _batch(self, job: TrainingJob, context: TrainingContext, rows: Array) -> tuple[Tensor, Tensor]:
        inputs, labels = self.task.batch(context.examples, rows, self.device)
        if job.crafted:
            places = torch.from_numpy(np.searchsorted(job.rows, rows))
            inputs, labels = (whole[places].to(self.device) for whole in job.crafted)
        return job.poison(inputs, labels) if job.poison else (inputs, labels)

    def _step(
        self,
        inputs: Tensor,
        labels: Tensor,
        context: TrainingContext,
        optimizer: StackedOptimizer,
        steerings: list[Steering],
    ) -> Tensor:
        if isinstance(self.model, SelfTrained):
            loss, recorded = self.model.objective(inputs, labels, context.loss)
        else:
            loss = recorded = context.loss(self.model(inputs), labels).mean()
        for steering in steerings:
            loss = steering.loss(loss, inputs, labels)
        gradients = list(torch.autograd.grad(loss, self.parameters, materialize_grads=True))
        for steering in steerings:
            steered = steering.gradients(gradients[: len(self.shared)])
            pairs = zip(self.shared, steered, strict=True)
            who = type(steering).__name__
            gradients[: len(self.shared)] = [checked_like(own, new, who) for own, new in pairs]
        if bound := context.settings.max_grad_norm:
            factor = (bound / (nn.utils.get_total_norm(gradients) + 1e-6)).clamp(max=1)
            gradients = [gradient * factor for gradient in gradients]
        optimizer.step([gradient[None] for gradient in gradients])
        with torch.no_grad():
            for steering in steerings:
                steering.after_step()
        return recorded.detach()

    def _usable(self, job: TrainingJob, context: TrainingContext) -> list[Array]:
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
