"""The client half of the exchanges that upload weight deltas."""

from collections.abc import Callable, Mapping, Sequence

from torch import nn

from fedray.config.setup import Setup
from fedray.core.arrays import Array, State
from fedray.core.jobs import Job, Upload, grouped
from fedray.core.settings import updated
from fedray.exchanges.local_training import attack_states, training_job
from fedray.training.choice import Trainer, choose_trainer
from fedray.training.job import TrainingContext
from fedray.training.settings import Train


class DeltaClients:
    """A client's state may hold its `optimizer`, `local` tensors and what its `attacks` keep."""

    def __init__(self, setup: Setup, new_model: Callable[[], nn.Module], device: str) -> None:
        self.setup, self.new_model, self.device = setup, new_model, device
        self.longest = int(setup.population.sizes.max())
        self.trainers: dict[tuple[object, ...], Trainer] = {}

    def work(
        self, jobs: Sequence[Job], versions: Mapping[int, Array], out: Array | None = None
    ) -> list[Upload]:
        groups = grouped(jobs, self._batching_key)
        out = out if len(groups) == 1 else None
        return [upload for group in groups for upload in self._train(versions, group, out)]

    def _batching_key(self, job: Job) -> object:
        settings = self.setup.train_of(job.client, job.entry is not None)
        scale = settings.decay.scale(job.version, self.setup.scenario.rounds)
        return id(settings), scale, self._needs_sequential(job)

    def _needs_sequential(self, job: Job) -> bool:
        return job.entry is not None and any(
            attack.overrides("steer") or attack.overrides("craft")
            for attack in self.setup.entry_of(job.client, job.entry).attack
        )

    def _train(
        self, versions: Mapping[int, Array], jobs: list[Job], out: Array | None = None
    ) -> list[Upload]:
        setup, first = self.setup, jobs[0]
        settings = setup.train_of(first.client, first.entry is not None)
        settings = settings.after(first.version, setup.scenario.rounds)
        if self._needs_sequential(first):
            settings = updated(settings, path="one_by_one")
        optimizers = [job.state and job.state.get("optimizer") for job in jobs]
        trainings = [
            training_job(setup, job, versions[job.version], optimizer, self.device)
            for job, optimizer in zip(jobs, optimizers, strict=True)
        ]
        context = TrainingContext(
            settings, setup.task.splits["train"], setup.task.loss, self.longest
        )
        self._trainer(settings).train(trainings, context, out, changes=True)

        uploads = []
        for job, training, previous in zip(jobs, trainings, optimizers, strict=True):
            state = attack_states(training) if training.attack_states else {}
            if optimizer := training.optimizer or previous:
                state["optimizer"] = optimizer
            if training.local is not None:
                state["local"] = training.local
            report = training.report and self._as_reported(training.report, job, versions)
            uploads.append(Upload(job, training.trained, training.loss, state or None, report))
        return uploads

    def _as_reported(self, report: State, job: Job, versions: Mapping[int, Array]) -> State:
        def honest() -> State:
            return self._train(versions, [job._replace(entry=None)])[0].report or {}

        for attack in self.setup.attacks_of(job):
            report = attack.report(report, honest)
        return report

    def _trainer(self, settings: Train) -> Trainer:
        key = settings.path, settings.max_grad_norm is None, settings.algorithm.stackable
        if key not in self.trainers:
            model, task = self.new_model(), self.setup.task
            choice = choose_trainer(model, task, settings)
            self.trainers[key] = choice.trainer(model, task, self.device)
        return self.trainers[key]
