"""Clients download a model and upload their change to it."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from fedray.core.arrays import Array, State
from fedray.core.errors import InputError, under
from fedray.core.layout import Layout, assign, check_same_shapes, flatten, named_tensors, trainable
from fedray.core.streams import stream, torch_seeded
from fedray.core.updates import Updates
from fedray.engine.adversary import private_lesson
from fedray.engine.exchanges.base import Exchange, Outline
from fedray.engine.jobs import ClientBuilder, Order, Result, Workers, in_groups
from fedray.engine.setup import Setup
from fedray.tasks.task import Metrics
from fedray.tasks.text.classifier import Classifier, Handout
from fedray.training.lessons import Course
from fedray.training.paths import Trainer, choose_path
from fedray.training.settings import Train


class WeightExchange(Exchange):
    """Uploads are changes to the trainable part of one global model."""

    def arrange(self, setup: Setup, model: nn.Module) -> nn.Module:
        return model

    def stored(self, model: nn.Module) -> dict[str, Tensor]:
        """The tensors that a run stores. What is frozen in a pretrained model is left out."""
        if isinstance(model, Classifier):
            return {name: tensor.detach() for name, tensor in trainable(model).items()}
        return named_tensors(model)

    def initial_model(self, setup: Setup) -> nn.Module:
        scenario = setup.scenario
        assert scenario.model is not None
        model = scenario.model.create(setup.task, stream(scenario.seed, "model"))
        with torch_seeded(stream(scenario.seed, "adapter")):
            model = self.arrange(setup, model)
        if setup.initial is not None:
            for name, tensor in self.stored(model).items():
                tensor.copy_(torch.tensor(setup.initial[name]))
        return model

    def outline(self, setup: Setup) -> Any:
        """The model's shape, which need not have its weights."""
        assert setup.scenario.model is not None
        with torch.random.fork_rng(devices=[]):
            with under("model"):
                model = setup.scenario.model.outline(setup.task)
            return self.arrange(setup, model)

    def check(self, setup: Setup) -> Outline:
        scenario = setup.scenario
        for index, group in enumerate(scenario.clients.groups):
            if group.model is not None:
                message = f"all clients share one model when they exchange {self.kind}."
                raise InputError(message, ("clients", "groups", index, "model"))
        model = self.outline(setup)
        if setup.initial is not None:
            with under("init"):
                check_same_shapes(self.stored(model), setup.initial)
        trains = {"clients": scenario.train} | {
            str(group.name): group.train
            for group in (*scenario.clients.groups, *scenario.attackers)
            if group.train is not None
        }
        paths = {name: str(choose_path(model, setup.task, train)) for name, train in trains.items()}
        layout = Layout.of(model)
        frozen = sum(tensor.numel() for tensor in model.parameters()) - layout.size
        return Outline(layout.size + layout.statistics, paths, frozen)


class Deltas(WeightExchange):
    """Clients download the model, train it, and upload their change to it."""

    kind: str = "deltas"

    def server(self, setup: Setup) -> "DeltaServer":
        return DeltaServer(setup, self.initial_model(setup))


class DeltaServer:
    def __init__(self, setup: Setup, model: nn.Module) -> None:
        assert isinstance(setup.scenario.exchange, WeightExchange)
        self.setup, self.model, self.weight_exchange = setup, model, setup.scenario.exchange
        self.layout = Layout.of(model)
        self.version: Array = flatten(model).numpy()
        self.result_bytes = self.version.nbytes
        self.optimizer: State = {}

    def clients(self) -> ClientBuilder:
        if isinstance(self.model, Classifier):
            return partial(DeltaClients, self.setup.for_clients(), Handout(self.model))
        rebuild = partial(self.weight_exchange.initial_model, self.setup)
        return partial(DeltaClients, self.setup, rebuild)

    def apply(self, aggregate: Tensor, statistics: Tensor, averaged: Updates) -> bool:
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
        tensors = self.weight_exchange.stored(self.current_model())
        return {name: tensor.numpy() for name, tensor in tensors.items()}

    def exports(self) -> dict[str, Array]:
        return {}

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
        def alike(order: Order) -> object:
            settings = self.setup.train_of(order.client, order.entry is not None)
            return id(settings), settings.decay != "none" and order.version

        return in_groups(orders, alike, partial(self._train, versions))

    def _train(self, versions: Mapping[int, Array], orders: list[Order]) -> list[Result]:
        setup, first = self.setup, orders[0]
        settings = setup.train_of(first.client, first.entry is not None)
        settings = settings.after(first.version, setup.scenario.rounds)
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
