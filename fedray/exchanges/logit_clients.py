"""The client half of the logit exchange."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Protocol

import numpy as np
import torch
from torch import Tensor, nn

from fedray.config.setup import Setup
from fedray.core.arrays import Array, State
from fedray.core.buffers import BufferReset
from fedray.core.jobs import Job, Upload, grouped
from fedray.core.layout import assign, flatten
from fedray.core.settings import updated
from fedray.core.streams import stream
from fedray.exchanges.local_training import attack_states, training_job
from fedray.tasks.task import Examples, Metrics
from fedray.training.choice import Trainer, choose_trainer
from fedray.training.job import TrainingContext, TrainingJob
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
    return setup.model_of(client).create(setup.task, stream(setup.scenario.seed, "model", client))


@dataclass(frozen=True)
class CachedTrainer:
    """A trainer for all clients with the same model and training settings."""

    settings: Train
    trainer: Trainer
    model: nn.Module
    """A second copy for inference, as the trainer takes over the model that it is given."""
    reset_buffers: BufferReset

    def train(self, trainings: list[TrainingJob], context: TrainingContext) -> list[State]:
        self.trainer.train(trainings, context)
        return [{"weights": one.trained.copy(), "optimizer": one.optimizer} for one in trainings]

    def loaded_with(self, learner: State) -> nn.Module:
        self.reset_buffers()
        assign(self.model, torch.tensor(learner["weights"]))
        return self.model


class LogitClients:
    """A client's state has two learners (weights and optimizer): `own`, and optionally `alone`."""

    def __init__(self, setup: Setup, exchange: Distillation, device: str) -> None:
        self.setup, self.exchange, self.device = setup, exchange, device
        self.task, self.seed = setup.task, setup.scenario.seed
        self.longest = int(setup.population.sizes.max())
        self.trainers: dict[tuple[int, int], CachedTrainer] = {}

    def work(
        self, jobs: Sequence[Job], versions: Mapping[int, Array], out: Array | None = None
    ) -> list[Upload]:
        groups = grouped(
            jobs, lambda job: (id(self._trainer(job)), job.version, job.number is None)
        )
        return [upload for group in groups for upload in self._run_group(versions, group)]

    def _run_group(self, versions: Mapping[int, Array], jobs: list[Job]) -> list[Upload]:
        trainer = self._trainer(jobs[0])
        states = [job.state or self._first_state(trainer, job.client) for job in jobs]
        learners = [state["own"] for state in states]
        if len(consensus := versions[jobs[0].version]):
            learners = self._distil(trainer, jobs, learners, consensus)
        if jobs[0].number is None:
            return list(map(partial(self._score, trainer), jobs, learners, states))

        trainings, private = self._trainings(jobs, learners), self._private(trainer.settings)
        new_states = [{"own": learner} for learner in trainer.train(trainings, private)]
        if self.exchange.compare_alone:
            alone = self._trainings(jobs, [state["alone"] for state in states])
            for state, learner in zip(new_states, trainer.train(alone, private), strict=True):
                state["alone"] = learner
        uploads, public = [], self.task.splits["public"]
        for job, training, state in zip(jobs, trainings, new_states, strict=True):
            logits = self.task.predict(trainer.loaded_with(state["own"]), public, self.device)
            values = logits.numpy().ravel()
            uploads.append(Upload(job, values, training.loss, state | attack_states(training)))
        return uploads

    def _first_state(self, trainer: CachedTrainer, client: int) -> State:
        weights = flatten(client_model(self.setup, client)).numpy()
        learner: State = {"weights": weights, "optimizer": None}
        if epochs := self.exchange.pretrain_epochs:
            rng = stream(self.seed, "pretrain", client)
            training = TrainingJob(weights, self.setup.population.rows_of(client), rng)
            training.add_augmentation(trainer.settings, self.task, self.seed, "pretrain", client)
            context = self._private(updated(trainer.settings, epochs=epochs))
            [learner] = trainer.train([training], context)
        return {"own": learner, "alone": learner}

    def _distil(
        self, trainer: CachedTrainer, jobs: list[Job], learners: list[State], consensus: Array
    ) -> list[State]:
        inputs = self.task.splits["public"].inputs
        targets = Examples(inputs, consensus.reshape(len(inputs), -1))
        settings = updated(trainer.settings, epochs=self.exchange.epochs)
        trainings = [
            TrainingJob(
                learner["weights"],
                np.arange(len(inputs)),
                stream(self.seed, "distil", job.client, job.version),
                learner["optimizer"],
            )
            for job, learner in zip(jobs, learners, strict=True)
        ]
        context = TrainingContext(settings, targets, self.exchange.distillation_loss, len(inputs))
        return trainer.train(trainings, context)

    def _trainings(self, jobs: list[Job], learners: list[State]) -> list[TrainingJob]:
        return [
            training_job(self.setup, job, learner["weights"], learner["optimizer"], self.device)
            for job, learner in zip(jobs, learners, strict=True)
        ]

    def _private(self, settings: Train) -> TrainingContext:
        return TrainingContext(settings, self.task.splits["train"], self.task.loss, self.longest)

    def _score(self, trainer: CachedTrainer, job: Job, distilled: State, state: State) -> Upload:
        def evaluate(learner: State) -> Metrics:
            split = self.setup.scenario.evaluate.split
            return self.task.evaluate(trainer.loaded_with(learner), split, self.device)

        scores = evaluate(distilled)
        if self.exchange.compare_alone:
            scores["alone_accuracy"] = evaluate(state["alone"])["accuracy"]
            scores["accuracy_gain"] = scores["accuracy"] - scores["alone_accuracy"]
        kept = {"scores": scores, "weights": distilled["weights"]}
        return Upload(job, np.zeros(0, dtype=np.float32), scores["loss"], kept)

    def _trainer(self, job: Job) -> CachedTrainer:
        settings = self.setup.train_of(job.client, job.entry is not None)
        key = id(self.setup.model_of(job.client)), id(settings)
        if key not in self.trainers:
            for_training, for_inference = (client_model(self.setup, job.client) for _ in range(2))
            choice = choose_trainer(for_training, self.task, settings)
            trainer = choice.trainer(for_training, self.task, self.device)
            for_inference.to(self.device)
            self.trainers[key] = CachedTrainer(
                settings, trainer, for_inference, BufferReset(for_inference)
            )
        return self.trainers[key]
