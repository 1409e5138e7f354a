"""Clients download a model and upload their change to it."""

from collections.abc import Callable, Mapping
from functools import cache, partial
from itertools import product
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from fedray.config.exchange import ExchangePlan
from fedray.config.setup import Setup
from fedray.core.arrays import Array, State
from fedray.core.buffers import BufferReset, batch_norms
from fedray.core.devices import host_state
from fedray.core.errors import InputError, under
from fedray.core.jobs import ClientBuilder, EvaluationJob
from fedray.core.layout import (
    Layout,
    assign,
    check_same_shapes,
    flatten,
    local_tensors,
)
from fedray.core.payload import VARIATES, Payload
from fedray.core.streams import stream, torch_seeded
from fedray.core.updates import Updates
from fedray.evaluation.per_client import (
    correct,
    honest_means,
    mean_local,
    mean_metrics,
    recalls,
    scored_locals,
    with_local,
)
from fedray.exchanges.base import Evaluation, Exchange
from fedray.exchanges.delta_clients import DeltaClients
from fedray.exchanges.local_training import crafted_rows, kept_by_attacks, trainer_choice
from fedray.exchanges.personal import personal_evaluation
from fedray.exchanges.poison_scores import poison_scores
from fedray.exchanges.server_model import ServerModel
from fedray.tasks.task import Chunk, ClientSample, Metrics, Trigger
from fedray.training.choice import check_batch_norm


class WeightExchange(Exchange):
    """Uploads are changes to the trainable part of one global model."""

    def arrange(self, setup: Setup, model: nn.Module) -> nn.Module:
        return model

    def stored(self, setup: Setup, model: nn.Module) -> dict[str, Tensor]:
        assert setup.scenario.model is not None
        return setup.scenario.model.stored_tensors(model)

    def initial_model(self, setup: Setup) -> nn.Module:
        scenario = setup.scenario
        assert scenario.model is not None
        model = scenario.model.create(setup.task, stream(scenario.seed, "model"))
        with torch_seeded(stream(scenario.seed, "adapter")):
            model = self.arrange(setup, model)
        if (first := setup.first_weights) is not None:
            for name, tensor in self.stored(setup, model).items():
                tensor.copy_(torch.tensor(first[name]))
        return model

    def outline(self, setup: Setup) -> Any:
        """The model's structure, possibly without its weights."""
        assert setup.scenario.model is not None
        with torch.random.fork_rng(devices=[]):
            with under("model"):
                model = setup.scenario.model.outline(setup.task)
            return self.arrange(setup, model)

    def plan(self, setup: Setup) -> ExchangePlan:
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
                check_same_shapes(self.stored(setup, model), setup.initial)
        trains = {"clients": scenario.train} | {
            str(group.name): group.train
            for group in (*scenario.clients.groups, *scenario.attackers)
            if group.train is not None
        }
        for train in trains.values():
            check_batch_norm(model, train, setup.population.sizes)
        choices = {name: trainer_choice(setup, model, train) for name, train in trains.items()}
        trainers = {name: str(choice) for name, choice in choices.items()}
        layout = Layout.of(model)
        frozen = sum(tensor.numel() for tensor in model.parameters()) - layout.size
        leak = "buffers such as BatchNorm's statistics get no noise" if layout.buffers else None
        leak = "the clients' own tensors are stored" if local_tensors(model) else leak
        stack = max(choice.width for choice in choices.values())
        payload, algorithm = layout.payload, scenario.train.algorithm
        if algorithm.overrides("broadcast"):
            payload = Payload({**payload.sizes, VARIATES: layout.size})
            leak = "the control variates are a second release of each client's data"
        if algorithm.overrides("scales"):
            leak = "one client changes how the others' updates are scaled"
        if algorithm.is_personal:
            leak = "the clients' own models are scored"
        return ExchangePlan(
            payload,
            trainers,
            frozen,
            leak,
            stack,
            stateful=bool(local_tensors(model)),
            elastic=choices["clients"].elastic,
            has_batch_norm=bool(batch_norms(model)),
        )


class Deltas(WeightExchange):
    """Clients download the model, train it, and upload their change to it."""

    kind: str = "deltas"

    def server(self, setup: Setup) -> "DeltaServer":
        return DeltaServer(setup, self.initial_model(setup))


class DeltaServer:
    """Its own model stays on the CPU, and serves only to store the result."""

    evaluated_state: ClassVar[tuple[str, ...]] = ("local", "personal", "attacks")

    def __init__(self, setup: Setup, model: nn.Module) -> None:
        assert isinstance(setup.scenario.exchange, WeightExchange)
        self.setup, self.model, self.weight_exchange = setup, model, setup.scenario.exchange
        self.layout, self.reset_buffers = Layout.of(model), BufferReset(model)
        variates = torch.zeros(setup.plan.payload.sizes.get(VARIATES, 0))
        self.version = torch.cat([flatten(model), variates]).to(setup.server_device)
        self.result_bytes = self.version.nbytes
        self.optimizer: State = {}
        self.client_accuracies: Array | None = None
        self.is_trained, self.is_poisoned = setup.first_weights is not None, False
        self.unpoisoned: Tensor | None = None
        """For a learned trigger, the last version before any attack, if that had been trained."""
        self.states: Mapping[int, State] = {}
        """The clients' states at the latest evaluation."""
        self.chunks = cache(setup.task.chunks)

    def clients(self) -> ClientBuilder:
        return self.trainers()

    def trainers(self) -> Callable[[str], DeltaClients]:
        assert self.setup.scenario.model is not None
        if pickled := self.setup.scenario.model.pickled(self.model):
            return partial(DeltaClients, self.setup.for_clients(), pickled)
        rebuild = partial(self.weight_exchange.initial_model, self.setup)
        return partial(DeltaClients, self.setup, rebuild)

    def global_weights(self) -> Tensor:
        return self.version[: self.layout.size]

    def weigh(self, weights: Tensor, damping: Tensor) -> tuple[Tensor, Tensor]:
        return weights, damping

    def apply(self, parts: dict[str, Tensor], aggregated: Callable[[], Updates]) -> bool:
        aggregate, *others = parts.values()
        change, optimizer = self.setup.scenario.server.step(aggregate, self.optimizer)
        weights = change.add_(self.global_weights())
        version = torch.cat([weights, *others]) if others else weights
        if not np.isfinite(torch.stack(version.aminmax()).cpu().numpy()).all():
            return False
        self.version, self.optimizer, self.is_trained = version, optimizer, True
        return True

    def expect_poison(self) -> None:
        trigger = self.setup.task.trigger
        learns = trigger and type(trigger).as_learned is not Trigger.as_learned
        if learns and self.is_trained and not self.is_poisoned:
            self.unpoisoned = self.version[: self.layout.payload.size].cpu()
        self.is_poisoned = True

    def current_model(self) -> nn.Module:
        self.reset_buffers()
        assign(self.model, self.version[: self.layout.payload.size].cpu())
        return self.model

    def server_model(self) -> ServerModel:
        def trainers() -> DeltaClients:
            return self.trainers()(self.setup.server_device)

        return ServerModel(self.setup, trainers, lambda: self.version)

    def evaluation(
        self, round_: int, states: Mapping[int, State], split: str, last: bool
    ) -> Evaluation:
        task, self.states, chunks = self.setup.task, states, self.chunks(split)
        trigger = task.trigger and task.trigger.as_learned(kept_by_attacks(states))
        learned: State = {} if trigger is task.trigger else {"trigger": trigger}
        common = learned | {"split": split}
        models = [common | {"local": local} for local in scored_locals(self.model, states)]
        parts = product(models or [common], enumerate(chunks))
        jobs = [
            EvaluationJob(round_, serial, index, len(chunk.rows), state)
            for serial, (state, (index, chunk)) in enumerate(parts)
        ]

        def merge(found: list[Array]) -> Metrics:
            starts = range(0, len(jobs), len(chunks))
            by_model = [found[start : start + len(chunks)] for start in starts]
            if by_client == "label_mix":
                self._score_clients(split, chunks, by_model)
            return mean_metrics([task.merge(split, chunks, measured) for measured in by_model])

        by_client = last and task.predicts_classes and self.setup.scenario.evaluate.per_client
        others = [personal_evaluation(self.setup, round_, states, split, chunks)]
        if by_client == "own_rows":
            others.append(self._on_own_rows(round_))
        if last and learned and self.unpoisoned is not None:
            others.append(self._on_unpoisoned(round_, common | {"personal": self.unpoisoned}))
        if last and "surrogate" in self.setup.pretrained:
            scores = poison_scores(self.setup, self.current_model(), states)
            others.append(Evaluation([], lambda _: scores))
        return Evaluation.joined([Evaluation(jobs, merge), *others])

    def _on_own_rows(self, round_: int) -> Evaluation:
        chunks = self.setup.task.clean_chunks("train")
        state = {"split": "train", "local": mean_local(self.states)}

        def merge(found: list[Array]) -> Metrics:
            self._score_clients("train", chunks, [found])
            return {}

        return Evaluation.of(round_, enumerate(chunks), state, merge)

    def _on_unpoisoned(self, round_: int, state: State) -> Evaluation:
        def merge(found: list[Array]) -> Metrics:
            return {"backdoor_accuracy_unpoisoned": self.setup.task.backdoor_accuracy(found)}

        chunks = enumerate(self.chunks(state["split"]))
        triggered = [(index, chunk) for index, chunk in chunks if chunk.triggered]
        return Evaluation.of(round_, triggered, host_state(state), merge)

    def _score_clients(self, split: str, chunks: list[Chunk], by_model: list[list[Array]]) -> None:
        task, by_row = self.setup.task, []
        for measured in by_model:
            outputs, labels = task.outputs(chunks, measured), task.splits[split].labels
            if split == "train":
                by_row.append(correct(outputs, labels))
            else:
                by_row.append(recalls(outputs, labels)[task.splits["train"].labels])
        self.client_accuracies = honest_means(self.setup.population, np.mean(by_row, axis=0))

    def result(self) -> dict[str, Array]:
        with with_local(self.current_model(), mean_local(self.states)):
            tensors = self.weight_exchange.stored(self.setup, self.model)
            return {name: tensor.numpy().copy() for name, tensor in tensors.items()}

    def exports(self) -> dict[str, Array]:
        model = self.current_model()
        client, crafted = next(iter(crafted_rows(self.states).items()), (0, None))
        client_model = with_local(model, self.states.get(client, {}).get("local"))
        sample = ClientSample(self.setup.population.rows_of(client), crafted, client_model)
        final_model = with_local(model, mean_local(self.states))
        files = self.setup.task.exports(self.setup.scenario.evaluate.split, final_model, sample)
        return {name: np.frombuffer(content, dtype=np.uint8) for name, content in files.items()}

    def snapshot(self) -> State:
        history = self.is_trained, self.is_poisoned, self.unpoisoned
        return {"version": self.version, "optimizer": self.optimizer, "history": history}

    def restore(self, state: State) -> None:
        self.version, self.optimizer = state["version"], state["optimizer"]
        self.is_trained, self.is_poisoned, self.unpoisoned = state["history"]
