"""The workers' half of the logit exchange."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

import numpy as np
from torch import Tensor, nn

from fedray.config.setup import Setup
from fedray.core.arrays import Array, State
from fedray.core.devices import as_tensor, host_state, to_host
from fedray.core.jobs import EvaluationJob, Job, Measurement, Upload, Versions, grouped
from fedray.core.layout import flatten
from fedray.core.settings import updated
from fedray.core.streams import stream, torch_seeded
from fedray.evaluation.per_client import accuracy_for_labels
from fedray.exchanges.local_training import attack_states, trainer_choice, training_job
from fedray.tasks.task import Chunk, Examples
from fedray.training.choice import Trainer
from fedray.training.job import TrainingContext, TrainingJob
from fedray.training.sequential import SequentialTrainer
from fedray.training.settings import Train


class Distillation(Protocol):
    """What the clients need of the exchange's settings."""

    @property
    def epochs(self) -> int: ...

    @property
    def pretrain_epochs(self) -> int: ...

    @property
    def compare_alone(self) -> bool: ...

    def distillation_loss(self, outputs: Tensor, consensus: Tensor) -> Tensor: ...


def client_model(setup: Setup, client: int) -> nn.Module:
    rng = stream(setup.scenario.seed, "model", client)
    return setup.model_of(client).create(setup.task.on("cpu"), rng)


@dataclass(frozen=True)
class CachedTrainer:
    """A trainer for all clients with the same model and training settings."""

    settings: Train
    trainer: Trainer
    inference: SequentialTrainer
    """Holds a second copy of the model, as the trainer takes over the one that it is given."""

    def train(self, trainings: list[TrainingJob], context: TrainingContext) -> list[State]:
        self.trainer.train(trainings, context)
        return [{"weights": one.trained.clone(), "optimizer": one.optimizer} for one in trainings]

    @contextmanager
    def loaded_with(self, learner: State) -> Iterator[nn.Module]:
        self.inference.load(learner["weights"], None)
        with self.inference.kernels.evaluation():
            yield self.inference.model


class LogitClients:
    """A client's state has two learners (weights and optimizer): `own`, and optionally `alone`."""

    def __init__(self, setup: Setup, exchange: Distillation, device: str) -> None:
        self.setup, self.exchange = setup.on(device), exchange
        self.task, self.seed = self.setup.task, setup.scenario.seed
        self.longest = int(setup.population.sizes.max())
        self.trainers: dict[tuple[int, int], CachedTrainer] = {}

    def work(
        self, jobs: Sequence[Job], versions: Versions, out: Tensor | None = None
    ) -> list[Upload]:
        def key(job: Job) -> object:
            return id(self._trainer(job.client, job.entry is not None)), job.version

        return [upload for group in grouped(jobs, key) for upload in self._train(versions, group)]

    def evaluate(self, jobs: Sequence[EvaluationJob], versions: Versions) -> list[Measurement]:
        measurements: list[Measurement] = []
        for group in grouped(jobs, lambda job: (id(self._trainer(job.part)), job.version)):
            trainer, version = self._trainer(group[0].part), group[0].version
            clients = [job.part for job in group]
            states = [
                (job.state or {})["client"] or self._first_state(trainer, job.part) for job in group
            ]
            learners = self._distil(trainer, clients, states, version, versions[version])
            measurements += map(partial(self._score, trainer), group, learners, states)
        return measurements

    def _train(self, versions: Versions, jobs: list[Job]) -> list[Upload]:
        trainer, version = self._trainer(jobs[0].client, jobs[0].entry is not None), jobs[0].version
        states = [job.state or self._first_state(trainer, job.client) for job in jobs]
        clients = [job.client for job in jobs]
        learners = self._distil(trainer, clients, states, version, versions[version])
        trainings, private = self._trainings(jobs, learners), self._private(trainer.settings)
        new_states = [{"own": learner} for learner in trainer.train(trainings, private)]
        if self.exchange.compare_alone:
            alone = self._trainings(jobs, [state["alone"] for state in states])
            for state, learner in zip(new_states, trainer.train(alone, private), strict=True):
                state["alone"] = learner
        uploads, public = [], self.task.splits["public"]
        for job, training, state in zip(jobs, trainings, new_states, strict=True):
            with trainer.loaded_with(state["own"]) as model:
                values = self.task.predict(model, public).flatten()
            uploads.append(Upload(job, values, training.loss, state | attack_states(training)))
        return uploads

    def _first_state(self, trainer: CachedTrainer, client: int) -> State:
        weights = flatten(client_model(self.setup, client))
        learner: State = {"weights": weights, "optimizer": None}
        if epochs := self.exchange.pretrain_epochs:
            rng = stream(self.seed, "pretrain", client)
            training = TrainingJob(weights, self.setup.population.rows_of(client), rng)
            training.add_augmentation(trainer.settings, self.seed, "pretrain", client)
            context = self._private(updated(trainer.settings, epochs=epochs))
            [learner] = trainer.train([training], context)
        return {"own": learner, "alone": learner}

    def _distil(
        self,
        trainer: CachedTrainer,
        clients: list[int],
        states: list[State],
        version: int,
        consensus: Tensor,
    ) -> list[State]:
        learners, inputs = [state["own"] for state in states], self.task.splits["public"].inputs
        if not len(consensus):
            return learners
        # Batches are taken from a tensor just as from an array.
        labels: Any = consensus.to(self.task.device).view(len(inputs), -1)
        targets = Examples(inputs, labels)
        settings = updated(trainer.settings, epochs=self.exchange.epochs)
        trainings = [
            TrainingJob(
                as_tensor(learner["weights"]),
                np.arange(len(inputs)),
                stream(self.seed, "distil", client, version),
                learner["optimizer"],
            )
            for client, learner in zip(clients, learners, strict=True)
        ]
        context = TrainingContext(settings, targets, self.exchange.distillation_loss, len(inputs))
        return trainer.train(trainings, context)

    def _trainings(self, jobs: list[Job], learners: list[State]) -> list[TrainingJob]:
        return [
            training_job(self.setup, job, as_tensor(learner["weights"]), learner["optimizer"])
            for job, learner in zip(jobs, learners, strict=True)
        ]

    def _private(self, settings: Train) -> TrainingContext:
        return TrainingContext(
            settings, self.task.splits["train"], settings.loss_for(self.task), self.longest
        )

    def _score(
        self, trainer: CachedTrainer, job: EvaluationJob, distilled: State, state: State
    ) -> Measurement:
        def measure(learner: State, split: str, chunks: list[Chunk]) -> list[Array]:
            rng = stream(self.seed, "evaluate", job.version, job.part)
            with torch_seeded(rng, task.device), trainer.loaded_with(learner) as model:
                return to_host([*task.measure(model, split, chunks, task.trigger)])

        assert job.state is not None
        task, settings, split = self.task, self.setup.scenario.evaluate, job.state["split"]
        chunks = task.chunks(split)
        scores = task.merge(split, chunks, measured := measure(distilled, split, chunks))
        if self.exchange.compare_alone:
            alone = task.merge(split, chunks, measure(state["alone"], split, chunks))
            scores["alone_accuracy"] = alone["accuracy"]
            scores["accuracy_gain"] = scores["accuracy"] - scores["alone_accuracy"]
        if not job.state["last"]:
            return Measurement(job, (scores, None, []))

        weights = host_state(distilled["weights"])
        if not task.predicts_classes:
            return Measurement(job, (scores, weights, []))
        rows, train = self.setup.population.rows_of(job.part), task.splits["train"]
        if settings.per_client == "own_rows":
            chunks = list(map(Chunk, task.evaluation_batches(train, rows)))
            measured, labels = measure(distilled, "train", chunks), train.labels[rows]
        else:
            labels = task.splits[split].labels
        own = accuracy_for_labels(task.outputs(chunks, measured), labels, train.labels[rows])
        return Measurement(job, (scores, weights, own))

    def _trainer(self, client: int, attacked: bool = False) -> CachedTrainer:
        settings = self.setup.train_of(client, attacked)
        key = id(self.setup.model_of(client)), id(settings)
        if key not in self.trainers:
            for_training, for_inference = (client_model(self.setup, client) for _ in range(2))
            choice = trainer_choice(self.setup, for_training, settings)
            trainer = choice.trainer(for_training, self.task)
            inference = SequentialTrainer(for_inference, self.task)
            self.trainers[key] = CachedTrainer(settings, trainer, inference)
        return self.trainers[key]
