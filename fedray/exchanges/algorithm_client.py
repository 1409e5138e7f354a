"""A job's part in a client algorithm: its state, its second vector, and a personal model."""

from collections.abc import Callable
from dataclasses import replace

from torch import Tensor

from fedray.config.setup import Setup
from fedray.core.arrays import State
from fedray.core.devices import as_tensor, on_device
from fedray.core.errors import RunError
from fedray.core.jobs import Job
from fedray.core.payload import VARIATES
from fedray.core.settings import updated
from fedray.core.shapes import checked_like
from fedray.core.state import copy_state
from fedray.core.streams import stream
from fedray.training.algorithm import ClientView
from fedray.training.job import TrainingContext, TrainingJob
from fedray.training.sequential import SequentialTrainer


class AlgorithmClient:
    def __init__(self, setup: Setup, trainer: Callable[[], SequentialTrainer]) -> None:
        self.seed, self.device, self.trainer = setup.scenario.seed, setup.task.device, trainer
        self.variates = setup.plan.payload.sizes.get(VARIATES, 0)
        """How many values end each version and each upload."""

    def view(self, job: Job, version: Tensor) -> ClientView:
        state = copy_state((job.state or {}).get("algorithm", {}), "", clone=lambda _: True)
        view = ClientView(on_device(state, self.device))
        if self.variates:
            received = version[-self.variates :].to(self.device, copy=True)
            view.received = self.trainer().layout.split(received)
        return view

    def next_state(self, job: Job, training: TrainingJob, context: TrainingContext) -> State:
        """What an attacker's own algorithm does not use stays as it was."""
        before = job.state or {}
        state = {key: before[key] for key in ("algorithm", "personal") if key in before}
        if training.view and training.view.state:
            state["algorithm"] = copy_state(training.view.state, "an algorithm's `view.state`")
        if context.settings.algorithm.is_personal and job.entry is None:
            start = as_tensor(state.get("personal", training.weights))
            state["personal"] = self._personalized(job, start, training, context)
        return state

    def _personalized(
        self, job: Job, start: Tensor, training: TrainingJob, context: TrainingContext
    ) -> Tensor:
        settings, identity = context.settings, ("personal", job.client, job.number)
        download = self.trainer().layout.split(training.weights.to(self.device, copy=True))
        own = TrainingJob(start, training.rows, stream(self.seed, *identity))
        own.add_augmentation(settings, self.seed, *identity)
        own.steer = lambda trainee: [settings.algorithm.personalize(trainee.parameters, download)]
        plain = updated(settings.without_client_state(), report_losses=False)
        self.trainer().train([own], replace(context, settings=plain))
        return own.trained

    def write_sent(self, training: TrainingJob, upload: Tensor) -> None:
        """An attacker who trains with another algorithm sends zeros."""
        parts = self.trainer().layout.split(upload[-self.variates :].zero_())
        if training.view and (sent := training.view.sent):
            if len(sent) != len(parts):
                raise RunError(f"`view.sent` needs a tensor for each of {len(parts)} parameters.")
            for part, tensor in zip(parts, sent, strict=True):
                part.copy_(checked_like(part, tensor, "an algorithm, in `view.sent`,"))
