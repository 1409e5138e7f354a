"""The workers' half of the exchanges that upload weight deltas."""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np
from torch import Tensor, nn

from fedray.config.setup import Setup
from fedray.core.arrays import State
from fedray.core.devices import to_host
from fedray.core.jobs import EvaluationJob, Job, Measurement, Upload, Versions, grouped
from fedray.core.settings import updated
from fedray.core.streams import stream, torch_seeded
from fedray.exchanges.local_training import attack_states, trainer_choice, training_job
from fedray.tasks.task import Chunk
from fedray.training.choice import Trainer
from fedray.training.job import TrainingContext, TrainingJob
from fedray.training.sequential import SequentialTrainer
from fedray.training.settings import Train


class DeltaClients:
    """A client's state may hold its `optimizer`, `local` tensors and what its `attacks` keep."""

    def __init__(self, setup: Setup, new_model: Callable[[], nn.Module], device: str) -> None:
        self.setup, self.new_model = setup.on(device), new_model
        self.task, self.longest = self.setup.task, int(setup.population.sizes.max())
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
        """A job's state may hold a client's `local` tensors, and a `trigger` that was learned."""
        split, done, found = self.setup.scenario.evaluate.split, [], []
        model = self.for_evaluation.model
        has_buffers = self.for_evaluation.layout.buffers or any(True for _ in model.buffers())
        reloads = has_buffers and not getattr(model, "stateless", False)
        for group in grouped(jobs, lambda job: (job.version, id(job.state))):
            state, chunks = group[0].state or {}, [self.chunks[job.part] for job in group]
            weights = self.weights_of(versions[group[0].version])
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

    @cached_property
    def chunks(self) -> list[Chunk]:
        return self.task.chunks(self.setup.scenario.evaluate.split)

    def trusted_update(self, round_: int, version: Tensor) -> Tensor:
        """What the server trains on its own rows: as many as the median client has."""
        scenario, task = self.setup.scenario, self.task
        rng, trusted = stream(scenario.seed, "trusted", round_), task.splits["trusted"]
        rows = np.resize(rng.permutation(len(trusted)), int(np.median(self.setup.population.sizes)))
        settings = scenario.train.after(round_ - 1, scenario.rounds)
        training = TrainingJob(self.weights_of(version), rows, rng)
        training.add_augmentation(settings, scenario.seed, "trusted", round_)
        context = TrainingContext(settings, trusted, task.loss, len(rows))
        self.sequential.train([training], context, changes=True)
        return training.trained[: self.sequential.layout.size]

    def weights_of(self, version: Tensor) -> Tensor:
        """The part of a version that training changes. Any other part is put into effect."""
        return version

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
        self, versions: Versions, jobs: list[Job], out: Tensor | None = None
    ) -> list[Upload]:
        setup, first = self.setup, jobs[0]
        settings = setup.train_of(first.client, first.entry is not None)
        settings = settings.after(first.version, setup.scenario.rounds)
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
        context = TrainingContext(settings, self.task.splits["train"], self.task.loss, self.longest)

        uploads = []
        for place in self._trainer(settings).train(trainings, context, out, changes=True):
            job, training, previous = jobs[place], trainings[place], optimizers[place]
            state = attack_states(training) if training.attack_states else {}
            if optimizer := training.optimizer or previous:
                state["optimizer"] = optimizer
            if training.local is not None:
                state["local"] = training.local
            report = training.report and self._as_reported(training.report, job, versions)
            uploads.append(Upload(job, training.trained, training.loss, state or None, report))
        return uploads

    def _as_reported(self, report: State, job: Job, versions: Versions) -> State:
        def honest() -> State:
            return self._train(versions, [job._replace(entry=None)])[0].report or {}

        for attack in self.setup.attacks_of(job):
            report = attack.report(report, honest)
        return report

    def _trainer(self, settings: Train) -> Trainer:
        key = settings.path, settings.max_grad_norm is None, settings.algorithm.stackable
        if key not in self.trainers:
            model = self.new_model()
            choice = trainer_choice(self.setup, model, settings)
            if choice.one_by_one_because:
                self._sequential = self._sequential or SequentialTrainer(model, self.task)
                self.trainers[key] = self._sequential
            else:
                self.trainers[key] = choice.trainer(model, self.task)
        return self.trainers[key]
