"""The client half of the logit exchange."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import nn

from fedray.core.arrays import Array, State
from fedray.core.buffers import BufferReset
from fedray.core.layout import assign, flatten
from fedray.core.streams import stream
from fedray.core.jobs import Order, Result, in_groups
from fedray.exchanges.local_training import attack_states, local_job
from fedray.config.setup import Setup
from fedray.tasks.task import Examples, Metrics
from fedray.training.job import TrainingContext, TrainingJob
from fedray.training.choice import Trainer, choose_trainer
from fedray.training.settings import Train

if TYPE_CHECKING:
    from fedray.exchanges.logits import Logits


def own_model(setup: Setup, client: int) -> nn.Module:
    return setup.model_of(client).create(setup.task, stream(setup.scenario.seed, "model", client))


@dataclass(frozen=True)
class CachedTrainer:
    """For the clients with one kind of model and one set of training settings."""

    settings: Train
    trainer: Trainer
    model: nn.Module
    """For inference: the trainer has taken over its own."""
    reset_buffers: BufferReset

    def teach(self, jobs: list[TrainingJob], context: TrainingContext) -> tuple[list[State], list[float]]:
        trained = self.trainer.train(jobs, context)
        pairs = zip(trained.weights, trained.optimizers, strict=True)
        return [{"weights": row.copy(), "optimizer": kept} for row, kept in pairs], trained.losses

    def holding(self, learner: State) -> nn.Module:
        self.reset_buffers()
        assign(self.model, torch.tensor(learner["weights"]))
        return self.model


class LogitClients:
    """A client's state holds its learner `own`, and `alone` if asked: weights and optimizer."""

    def __init__(self, setup: Setup, exchange: "Logits", device: str) -> None:
        self.setup, self.exchange, self.device = setup, exchange, device
        self.task, self.seed = setup.task, setup.scenario.seed
        self.longest = int(setup.population.sizes.max())
        self.rooms: dict[tuple[int, int], CachedTrainer] = {}

    def work(
        self, orders: Sequence[Order], versions: Mapping[int, Array], out: Array | None = None
    ) -> list[Result]:
        def alike(order: Order) -> object:
            return id(self._room(order)), order.version, order.number is None

        return in_groups(orders, alike, partial(self._work_alike, versions))

    def _work_alike(self, versions: Mapping[int, Array], orders: list[Order]) -> list[Result]:
        room = self._room(orders[0])
        states = [order.state or self._first_state(room, order.client) for order in orders]
        own = [state["own"] for state in states]
        if len(consensus := versions[orders[0].version]):
            own = self._distil(room, orders, own, consensus)
        if orders[0].number is None:
            return list(map(partial(self._score, room), own, states))

        jobs = self._jobs(orders, own)
        own, losses = room.teach(jobs, self._private(room))
        kept = [
            {"own": learner} | attack_states(one) for learner, one in zip(own, jobs, strict=True)
        ]
        if self.exchange.compare_alone:
            jobs = self._jobs(orders, [state["alone"] for state in states])
            alone, _ = room.teach(jobs, self._private(room))
            kept = [state | {"alone": learner} for state, learner in zip(kept, alone, strict=True)]
        public = self.task.splits["public"]
        logits = [self.task.predict(room.holding(learner), public, self.device) for learner in own]
        return list(map(Result, (rows.numpy().ravel() for rows in logits), losses, kept))

    def _first_state(self, room: CachedTrainer, client: int) -> State:
        learner: State = {
            "weights": flatten(own_model(self.setup, client)).numpy(),
            "optimizer": None,
        }
        if epochs := self.exchange.pretrain_epochs:
            rng = stream(self.seed, "pretrain", client)
            job = TrainingJob(learner["weights"], self.setup.population.rows_of(client), rng)
            job.add_augmentation(room.settings, self.task, self.seed, "pretrain", client)
            settings = room.settings.model_copy(update={"epochs": epochs})
            [learner], _ = room.teach([job], replace(self._private(room), settings=settings))
        return {"own": learner, "alone": learner}

    def _distil(
        self, room: CachedTrainer, orders: list[Order], learners: list[State], consensus: Array
    ) -> list[State]:
        inputs = self.task.splits["public"].inputs
        targets = Examples(inputs, consensus.reshape(len(inputs), -1))
        settings = room.settings.model_copy(update={"epochs": self.exchange.epochs})
        jobs = [
            TrainingJob(
                learner["weights"],
                np.arange(len(inputs)),
                stream(self.seed, "distil", order.client, order.version),
                learner["optimizer"],
            )
            for order, learner in zip(orders, learners, strict=True)
        ]
        context = TrainingContext(settings, targets, self.exchange.distillation_loss, len(inputs))
        return room.teach(jobs, context)[0]

    def _jobs(self, orders: list[Order], learners: list[State]) -> list[TrainingJob]:
        return [
            local_job(self.setup, order, learner["weights"], learner["optimizer"], self.device)
            for order, learner in zip(orders, learners, strict=True)
        ]

    def _private(self, room: CachedTrainer) -> TrainingContext:
        return TrainingContext(room.settings, self.task.splits["train"], self.task.loss, self.longest)

    def _score(self, room: CachedTrainer, distilled: State, state: State) -> Result:
        def evaluate(learner: State) -> Metrics:
            return self.task.evaluate(
                room.holding(learner), self.setup.scenario.evaluate.split, self.device
            )

        scores = evaluate(distilled)
        if self.exchange.compare_alone:
            scores["alone_accuracy"] = evaluate(state["alone"])["accuracy"]
            scores["accuracy_gain"] = scores["accuracy"] - scores["alone_accuracy"]
        kept = {"scores": scores, "weights": distilled["weights"]}
        return Result(np.zeros(0, dtype=np.float32), scores["loss"], kept)

    def _room(self, order: Order) -> CachedTrainer:
        settings = self.setup.train_of(order.client, order.entry is not None)
        key = id(self.setup.model_of(order.client)), id(settings)
        if key not in self.rooms:
            taught, asked = (own_model(self.setup, order.client) for _ in range(2))
            trainer = choose_trainer(taught, self.task, settings).trainer(
                taught, self.task, self.device
            )
            self.rooms[key] = CachedTrainer(
                settings, trainer, asked.to(self.device), BufferReset(asked)
            )
        return self.rooms[key]
