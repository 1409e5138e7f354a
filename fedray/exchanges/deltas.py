"""Clients download a model and upload their change to it."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from fedray.core.arrays import Array, State
from fedray.core.buffers import BufferReset
from fedray.core.errors import InputError, under
from fedray.core.layout import (
    Layout,
    assign,
    check_same_shapes,
    flatten,
    local_tensors,
    named_tensors,
    trainable,
)
from fedray.core.streams import stream, torch_seeded
from fedray.core.updates import Updates
from fedray.exchanges.base import Exchange, ExchangePlan
from fedray.exchanges.delta_clients import DeltaClients
from fedray.evaluation.per_client import holding, mean_local, personal_metrics
from fedray.tasks.segmentation.sample_slices import specimens
from fedray.core.jobs import ClientBuilder, Workers
from fedray.config.setup import Setup
from fedray.tasks.task import Metrics
from fedray.models.transformer import PickledModel, Transformer
from fedray.training.job import TrainingContext, TrainingJob
from fedray.training.sequential import SequentialTrainer
from fedray.training.choice import check_batch_norm, choose_trainer


class WeightExchange(Exchange):
    """Uploads are changes to the trainable part of one global model."""

    def arrange(self, setup: Setup, model: nn.Module) -> nn.Module:
        return model

    def stored(self, model: nn.Module) -> dict[str, Tensor]:
        """The tensors that a run stores. What is frozen in a pretrained model is left out."""
        if isinstance(model, Transformer):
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

    def check(self, setup: Setup) -> ExchangePlan:
        scenario = setup.scenario
        for index, group in enumerate(scenario.clients.groups):
            if group.model is not None:
                message = f"all clients share one model when they exchange {self.kind}."
                raise InputError(message, ("clients", "groups", index, "model"))
        model = self.outline(setup)
        with under("model"):
            setup.task.check_model(model)
        if setup.initial is not None:
            with under("init"):
                check_same_shapes(self.stored(model), setup.initial)
        trains = {"clients": scenario.train} | {
            str(group.name): group.train
            for group in (*scenario.clients.groups, *scenario.attackers)
            if group.train is not None
        }
        for train in trains.values():
            check_batch_norm(model, train, setup.population.sizes)
        paths = {name: str(choose_trainer(model, setup.task, train)) for name, train in trains.items()}
        layout = Layout.of(model)
        frozen = sum(tensor.numel() for tensor in model.parameters()) - layout.size
        leak = "buffers such as BatchNorm's statistics get no noise" if layout.statistics else None
        leak = "the clients' own tensors are stored" if local_tensors(model) else leak
        return ExchangePlan(layout.size + layout.statistics, paths, frozen, leak)


class Deltas(WeightExchange):
    """Clients download the model, train it, and upload their change to it."""

    kind: str = "deltas"

    def server(self, setup: Setup) -> "DeltaServer":
        return DeltaServer(setup, self.initial_model(setup))


class DeltaServer:
    def __init__(self, setup: Setup, model: nn.Module) -> None:
        assert isinstance(setup.scenario.exchange, WeightExchange)
        self.setup, self.model, self.weight_exchange = setup, model, setup.scenario.exchange
        self.layout, self.reset_buffers = Layout.of(model), BufferReset(model)
        self.version: Array = flatten(model).numpy()
        self.result_bytes = self.version.nbytes
        self.optimizer: State = {}
        self.states: Mapping[int, State] = {}
        """The clients', as of the latest evaluation."""

    def clients(self) -> ClientBuilder:
        if isinstance(self.model, Transformer):
            return partial(DeltaClients, self.setup.for_clients(), PickledModel(self.model))
        rebuild = partial(self.weight_exchange.initial_model, self.setup)
        return partial(DeltaClients, self.setup, rebuild)

    def apply(self, aggregate: Tensor, statistics: Tensor, averaged: Callable[[], Updates]) -> bool:
        change, optimizer = self.setup.scenario.server.step(aggregate, self.optimizer)
        weights = change.add_(torch.from_numpy(self.version[: self.layout.size]))
        version = (torch.cat([weights, statistics]) if len(statistics) else weights).numpy()
        if not np.isfinite([version.min(), version.max()]).all():
            return False
        self.version, self.optimizer = version, optimizer
        return True

    def current_model(self) -> nn.Module:
        self.reset_buffers()
        assign(self.model, torch.from_numpy(self.version))
        return self.model

    def trusted_update(self, round_: int) -> Tensor:
        scenario, task = self.setup.scenario, self.setup.task
        rng, trusted = stream(scenario.seed, "trusted", round_), task.splits["trusted"]
        # As many rows as the median client has, and so as many steps.
        rows = np.resize(rng.permutation(len(trusted)), int(np.median(self.setup.population.sizes)))
        context = TrainingContext(
            scenario.train.after(round_ - 1, scenario.rounds), trusted, task.loss, len(rows)
        )
        size, start = self.layout.size, flatten(self.current_model()).numpy()
        trainer = SequentialTrainer(self.model, task, "cpu")
        job = TrainingJob(start, rows, rng)
        job.add_augmentation(scenario.train, task, scenario.seed, "trusted", round_)
        with holding(self.model, trainer.first_local):
            [trained] = trainer.train([job], context).weights
        return torch.from_numpy(trained[:size] - start[:size])

    def evaluate(self, round_: int, states: Mapping[int, State], workers: Workers) -> Metrics:
        task, self.states = self.setup.task, states
        if task.trigger is not None:
            learned = {
                (own["learned_in"], client): own
                for client, state in states.items()
                for own in state.get("attacks", {}).values()
                if "learned_in" in own
            }
            if learned:
                task = replace(task, trigger=task.trigger.as_learned(learned[max(learned)]))
        score = partial(task.evaluate, split=self.setup.scenario.evaluate.split)
        return personal_metrics(self.current_model(), states, score)

    def result(self) -> dict[str, Array]:
        with holding(self.current_model(), mean_local(self.states)):
            tensors = self.weight_exchange.stored(self.model)
            return {name: tensor.numpy().copy() for name, tensor in tensors.items()}

    def exports(self) -> dict[str, Array]:
        return specimens(self.setup, self.current_model(), self.states)

    def snapshot(self) -> State:
        return {"version": self.version, "optimizer": self.optimizer}

    def restore(self, state: State) -> None:
        self.version, self.optimizer = state["version"], state["optimizer"]
