"""The workers' half of the exchanges that upload weight deltas."""

from collections.abc import Callable, Sequence
from functools import cache, cached_property

import torch
from torch import Tensor, nn

from fedray.config.setup import Setup
from fedray.core.arrays import State
from fedray.core.devices import to_host
from fedray.core.jobs import EvaluationJob, Job, Measurement, Upload, Versions, grouped
from fedray.core.settings import updated
from fedray.core.streams import stream, torch_seeded
from fedray.exchanges.algorithm_client import AlgorithmClient
from fedray.exchanges.local_training import attack_states, trainer_choice, training_job
from fedray.training.choice import Trainer
from fedray.training.job import TrainingContext
from fedray.training.sequential import SequentialTrainer
from fedray.training.settings import Train


class DeltaClients:
    """A client's state may hold its `optimizer`, `local` tensors, a `personal` model, and what its
    `algorithm` and its `attacks` keep.
    """

    def __init__(self, setup: Setup, new_model: Callable[[], nn.Module], device: str) -> None:
        self.setup, self.new_model = setup.on(device), new_model
        self.task, self.longest = self.setup.task, int(setup.population.sizes.max())
        self.algorithm = AlgorithmClient(self.setup, lambda: self.sequential)
        self.variates = self.algorithm.variates
        self.chunks = cache(self.task.chunks)
        self.trainers: dict[tuple[object, ...], Trainer] = {}
        self._sequential: SequentialTrainer | None = None

    @property
    def sequential(self) -> SequentialTrainer:
        self._sequential = self._sequential or SequentialTrainer(self.new_model(), self.task)
        return self._sequential

    @cached_property
    def for_evaluation(self) -> SequentialTrainer:
        """A model that never trains, as a job may leave traces in a module's own attributes. One
        that is known to keep none is held only once.
        """
        if self._sequential is None or not getattr(self._sequential.model, "stateless", False):
            own = SequentialTrainer(self.new_model(), self.task)
            if not getattr(own.model, "stateless", False):
                return own
            self._sequential = own
        return self._sequential

    def work(
        self, jobs: Sequence[Job], versions: Versions, out: Tensor | None = None
    ) -> list[Upload]:
        uploads: list[Upload] = []
        for group in grouped(jobs, self._batching_key):
            rows = None if out is None else out[len(uploads) : len(uploads) + len(group)]
            uploads += self._train(versions, group, rows)
        return uploads

    def evaluate(self, jobs: Sequence[EvaluationJob], versions: Versions) -> list[Measurement]:
        """A job's state names the `split`. It may hold a client's `local` tensors or `personal`
        model, and a `trigger` that was learned.
        """
        done, found = [], []
        model = self.for_evaluation.model
        has_buffers = self.for_evaluation.layout.buffers or any(True for _ in model.buffers())
        reloads = has_buffers and not getattr(model, "stateless", False)
        for group in grouped(jobs, lambda job: (job.version, id(job.state))):
            state = group[0].state or {}
            split = state["split"]
            chunks = [self.chunks(split)[job.part] for job in group]
            weights = state.get("personal", self.weights_of(versions[group[0].version]))
            trigger = state.get("trigger", self.task.trigger)
            measuring = self.task.measure(model, split, chunks, trigger)
            for job in group:
                # In evaluation mode too, a model may change its buffers or draw random numbers.
                if job is group[0] or reloads:
                    self.for_evaluation.load(weights, state.get("local"))
                rng = stream(self.setup.scenario.seed, "evaluate", job.version, job.part)
                with torch_seeded(rng, self.task.device), self.for_evaluation.kernels.evaluation():
                    found.append(next(measuring))
            done += group
        return list(map(Measurement, done, to_host(found)))

    def weights_of(self, version: Tensor) -> Tensor:
        """The part of a version that training changes. Any other part is put into effect."""
        return version[: -self.variates] if self.variates else version

    def _batching_key(self, job: Job) -> object:
        setup, attacked = self.setup, job.entry is not None
        settings = setup.train_of(job.client, attacked)
        decay = settings.decay
        rate = job.version if decay.within_jobs else decay.scale(job.version, setup.scenario.rounds)
        return id(settings), rate, attacked and self._needs_sequential(job)

    def _needs_sequential(self, job: Job) -> bool:
        return job.entry is not None and any(
            attack.overrides("steer") or attack.overrides("craft")
            for attack in self.setup.entry_of(job.client, job.entry).attack
        )

    def _train(
        self, versions: Versions, jobs: list[Job], out: Tensor | None = None
    ) -> list[Upload]:
        setup, first = self.setup, jobs[0]
        settings = setup.train_of(first.client, first.entry is not None)
        if self._needs_sequential(first):
            settings = updated(settings, path="one_by_one")
        # Neighbours that start from one version are stacked in one go.
        jobs = sorted(jobs, key=lambda job: job.version)
        starts = {
            version: self.weights_of(versions[version]) for version in {j.version for j in jobs}
        }
        optimizers = [job.state and job.state.get("optimizer") for job in jobs]
        trainings = [
            training_job(setup, job, starts[job.version], optimizer)
            for job, optimizer in zip(jobs, optimizers, strict=True)
        ]
        loss, algorithm = settings.loss_for(self.task), settings.algorithm
        progress = first.version, setup.scenario.rounds
        context = TrainingContext(settings, self.task.splits["train"], loss, self.longest, progress)
        if not algorithm.can_stack:
            for job, training in zip(jobs, trainings, strict=True):
                training.view = self.algorithm.view(job, versions[job.version])
        if self.variates and out is None:
            out = torch.empty(len(jobs), setup.plan.payload.size, device=self.task.device)
        rows = out[:, : -self.variates] if out is not None and self.variates else out

        uploads: list[Upload] = []
        keeps_state = algorithm.keeps_state
        for place in self._trainer(settings).train(trainings, context, rows, changes=True):
            job, training, previous = jobs[place], trainings[place], optimizers[place]
            state = attack_states(training) if training.attack_states else {}
            if optimizer := training.optimizer or previous:
                state["optimizer"] = optimizer
            if training.local is not None:
                state["local"] = training.local
            if job.state or keeps_state:
                state |= self.algorithm.next_state(job, training, context)
            values = training.trained
            if out is not None and self.variates:
                self.algorithm.write_sent(training, values := out[len(uploads)])
            report = training.report and self._as_reported(training.report, job, versions)
            uploads.append(Upload(job, values, training.loss, state or None, report))
        return uploads

    def _as_reported(self, report: State, job: Job, versions: Versions) -> State:
        def honest() -> State:
            return self._train(versions, [job._replace(entry=None)])[0].report or {}

        for attack in self.setup.attacks_of(job):
            report = attack.report(report, honest)
        return report

    def _trainer(self, settings: Train) -> Trainer:
        key = (
            settings.path,
            settings.max_grad_norm is None,
            settings.algorithm.can_stack,
            not settings.loss,
            settings.decay.within_jobs,
        )
        if key not in self.trainers:
            model = self.new_model()
            choice = trainer_choice(self.setup, model, settings)
            if choice.one_by_one_because:
                self._sequential = self._sequential or SequentialTrainer(model, self.task)
                self.trainers[key] = self._sequential
            else:
                self.trainers[key] = choice.trainer(model, self.task)
        return self.trainers[key]
