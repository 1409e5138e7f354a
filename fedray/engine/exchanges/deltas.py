"""Clients download a model and upload their change to it."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from fedray.core.arrays import Array, State
from fedray.core.errors import InputError, under
from fedray.core.layout import Layout, assign, flatten, load_tensors, named_tensors
from fedray.core.streams import stream
from fedray.engine.adversary import private_lesson
from fedray.engine.exchanges.base import Exchange, Outline
from fedray.engine.jobs import ClientBuilder, Order, Result, Workers, in_groups
from fedray.engine.setup import Setup
from fedray.tasks.task import Metrics
from fedray.training.lessons import Course
from fedray.training.paths import Trainer, choose_path
from fedray.training.settings import Train


class Deltas(Exchange):
    """Clients download the model, train it, and upload their change to it."""

    kind: str = "deltas"

    def check(self, setup: Setup) -> Outline:
        scenario = setup.scenario
        for index, group in enumerate(scenario.clients.groups):
            if group.model is not None:
                message = f"all clients share one model when they exchange {self.kind}."
                raise InputError(message, ("clients", "groups", index, "model"))
        model = initial_model(setup)
        trains = {"clients": scenario.train} | {
            str(group.name): group.train
            for group in (*scenario.clients.groups, *scenario.attackers)
            if group.train is not None
        }
        paths = {name: str(choose_path(model, setup.task, train)) for name, train in trains.items()}
        layout = Layout.of(model)
        return Outline(layout.size + layout.statistics, paths)

    def server(self, setup: Setup) -> "DeltaServer":
        return DeltaServer(setup, initial_model(setup))


def initial_model(setup: Setup) -> nn.Module:
    assert setup.scenario.model is not None
    with under("model"):
        model = setup.scenario.model.create(setup.task, stream(setup.scenario.seed, "model"))
    if setup.initial is not None:
        with under("init"):
            load_tensors(model, setup.initial)
    return model


class DeltaServer:
    def __init__(self, setup: Setup, model: nn.Module) -> None:
        self.setup, self.model = setup, model
        self.layout = Layout.of(model)
        self.version: Array = flatten(model).numpy()
        self.result_bytes = self.version.nbytes
        self.optimizer: State = {}

    def clients(self) -> ClientBuilder:
        return partial(DeltaClients, self.setup, partial(initial_model, self.setup))

    def apply(self, aggregate: Tensor, statistics: Tensor) -> bool:
        change, optimizer = self.setup.scenario.server.step(aggregate, self.optimizer)
        weights = torch.from_numpy(self.version[: self.layout.size])
        version = torch.cat([weights + change, statistics]).numpy()
        if not np.isfinite(version).all():
            return False
        self.version, self.optimizer = version, optimizer
        return True

    def current_model(self) -> nn.Module:
        assign(self.model, torch.from_numpy(self.version))
        return self.model

    def evaluate(self, round_: int, states: Mapping[int, State], workers: Workers) -> Metrics:
        return self.setup.task.evaluate(self.current_model(), self.setup.scenario.evaluate.split)

    def result(self) -> dict[str, Array]:
        return {name: value.numpy() for name, value in named_tensors(self.current_model()).items()}

    def snapshot(self) -> State:
        return {"version": self.version, "optimizer": self.optimizer}

    def restore(self, state: State) -> None:
        self.version, self.optimizer = state["version"], state["optimizer"]


class DeltaClients:
    def __init__(self, setup: Setup, new_model: Callable[[], nn.Module], device: str) -> None:
        self.setup, self.new_model, self.device = setup, new_model, device
        self.longest = int(setup.population.sizes.max())
        self.trainers: dict[str, Trainer] = {}

    def work(self, orders: Sequence[Order], versions: Mapping[int, Array]) -> list[Result]:
        return in_groups(orders, lambda o: id(self._settings(o)), partial(self._train, versions))

    def _settings(self, order: Order) -> Train:
        return self.setup.train_of(order.client, order.entry is not None)

    def _train(self, versions: Mapping[int, Array], orders: list[Order]) -> list[Result]:
        setup, settings = self.setup, self._settings(orders[0])
        trainer = self._trainer(settings)
        lessons = [private_lesson(setup, o, versions[o.version], o.state) for o in orders]
        course = Course(settings, setup.task.splits["train"], setup.task.loss, self.longest)
        trained = trainer.train(lessons, course)
        # BatchNorm statistics go as they are: a stale change could make a variance negative.
        size = trainer.layout.size
        with np.errstate(all="ignore"):
            for row, lesson in zip(trained.weights, lessons, strict=True):
                row[:size] -= lesson.weights[:size]
        return list(map(Result, trained.weights, trained.losses, trained.optimizers))

    def _trainer(self, settings: Train) -> Trainer:
        if settings.path not in self.trainers:
            model, task = self.new_model(), self.setup.task
            path = choose_path(model, task, settings)
            self.trainers[settings.path] = path.trainer(model, task, self.device)
        return self.trainers[settings.path]
