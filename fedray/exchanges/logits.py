"""FedMD: clients keep their models, and upload only their logits on public rows."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Literal, Self

import numpy as np
import torch
from torch import Tensor

from fedray.config.exchange import ExchangePlan
from fedray.config.population import NONE
from fedray.config.server import ServerSettings
from fedray.config.setup import Setup
from fedray.core.arrays import Array, State
from fedray.core.errors import InputError, under
from fedray.core.jobs import ClientBuilder, EvaluationJob
from fedray.core.layout import Layout, assign, named_tensors
from fedray.core.payload import Payload, PayloadKind
from fedray.core.settings import Count, Positive, Whole, updated
from fedray.core.updates import Updates
from fedray.evaluation.per_client import mean_metrics
from fedray.exchanges.base import Evaluation, Exchange
from fedray.exchanges.local_training import trainer_choice
from fedray.exchanges.logit_clients import LogitClients, client_model
from fedray.tasks.task import Metrics, Task
from fedray.training.choice import check_batch_norm

MOST_CLIENTS_NAMED = 32
NEEDS_GLOBAL_MODEL = "needs a global model, but only logits are exchanged."
SHARES = ("accuracy", "balanced_accuracy")


class Logits(Exchange):
    """Each client fits its model to the consensus on the public rows, trains on its private rows,
    and uploads its logits on the public rows. The chain's aggregate is the next consensus.

    Clients keep their optimizer, which is Adam by default, and a tenth of the rows is public by
    default. Li and Wang, "FedMD: Heterogenous Federated Learning via Model Distillation".
    """

    kind: str = "logits"
    payload_kind: ClassVar[PayloadKind] = "logits"
    scores_honest_clients: ClassVar[bool] = True
    sync_weights: ClassVar[str] = "equal"
    train_defaults: ClassVar[dict[str, Any]] = {"optimizer": "adam", "keep_optimizer": True}
    public_fraction: ClassVar[float] = 0.1

    loss: Literal["mae", "mse", "kl"] = "mae"
    """The distillation loss: MAE or MSE on logits, or KL(consensus, client) on their softmax."""
    temperature: Positive = 1.0
    """The softmax temperature of the `kl` loss."""
    epochs: Count = 1
    """The epochs of distillation in each job."""
    pretrain_epochs: Whole = 0
    """The epochs of training on private rows before a client's first job."""
    compare_alone: bool = False
    """Each client also trains a copy that never distils, to show what it gains."""

    def public_rows_a_job(self, public: int) -> int:
        return self.epochs * public

    def without_preparation(self) -> Self:
        return updated(self, pretrain_epochs=0)

    def distillation_loss(self, outputs: Tensor, consensus: Tensor) -> Tensor:
        if self.loss != "kl":
            gap = outputs - consensus
            return (gap.abs() if self.loss == "mae" else gap * gap).mean(dim=1)
        student, teacher = outputs / self.temperature, consensus / self.temperature
        divergence = teacher.softmax(dim=1) * (
            teacher.log_softmax(dim=1) - student.log_softmax(dim=1)
        )
        return divergence.sum(dim=1) * self.temperature**2

    def plan(self, setup: Setup) -> ExchangePlan:
        scenario = setup.scenario
        refusals = {
            ("exchange",): (not setup.task.classifies, "logits are exchanged to classify rows."),
            ("data", "public_fraction"): (
                not len(setup.task.splits["public"]),
                "logits are exchanged on public rows; give a share above 0.",
            ),
            ("protocol",): (
                scenario.protocol.mixes_models,
                f"{scenario.protocol.kind} mixes models, and none are sent. Use sync or fedbuff.",
            ),
            ("protocol", "sampling"): (
                scenario.protocol.divisor is not None,
                "a fixed divisor would shrink the consensus.",
            ),
            ("server",): (
                scenario.server != ServerSettings(weights=scenario.server.weights),
                "the aggregate replaces the consensus, so there is no server optimizer to set.",
            ),
            ("train", "prox_mu"): (bool(scenario.train.prox_mu), "there is no global model."),
            ("train", "algorithm"): (
                not all(train.algorithm.is_plain for train in scenario.trains().values()),
                "there is no global model.",
            ),
            ("warm_start",): (scenario.warm_start is not None, NEEDS_GLOBAL_MODEL),
            ("surrogate",): (scenario.surrogate is not None, NEEDS_GLOBAL_MODEL),
            ("train", "decay"): (
                any(train.decay.kind != "none" for train in scenario.trains().values()),
                "is not offered with logits.",
            ),
            ("protocol", "kind"): (scenario.protocol.caches_updates, NEEDS_GLOBAL_MODEL),
            ("init",): (scenario.init is not None, "there is no global model to start from."),
            ("attackers",): (
                not len(honest_clients(setup)),
                "metrics are those of the honest clients, and there is none.",
            ),
        }
        for key, (refused, reason) in refusals.items():
            if refused:
                raise InputError(reason, key)

        trainers, stack, largest, elastic = {}, 1, 0, False
        for index, client in zip(
            *np.unique(setup.population.group, return_index=True), strict=True
        ):
            group = setup.group_of(client)
            with under(
                *(("clients", "groups", int(index)) if group and group.model else ()), "model"
            ):
                model = client_model(setup, client)
                setup.task.check_model(model)
            train = setup.train_of(client, attacked=False)
            sizes = setup.population.sizes[setup.population.group == index]
            for settings in filter(None, [train, *(one.train for one in scenario.attackers)]):
                check_batch_norm(model, settings, sizes)
            path = trainer_choice(setup, model, train)
            stack, largest = max(stack, path.width), max(largest, Layout.of(model).size)
            elastic = elastic or path.elastic
            trainers[str(group.name) if group else "clients"] = (
                f"{Layout.of(model).size:,} weights, {path}"
            )
        return ExchangePlan(
            Payload({"logits": logit_layout(setup).size}),
            trainers,
            leak="the clients' own models are stored",
            stack=stack,
            stateful=True,
            client_size=largest,
            stacks_evaluation=True,
            elastic=elastic,
        )

    def server(self, setup: Setup) -> "LogitServer":
        return LogitServer(setup, self)


def honest_clients(setup: Setup) -> list[int]:
    """The clients in no attacker group, whether or not its schedule ever applies."""
    return np.flatnonzero(setup.population.attacker_group == NONE).tolist()


def logit_layout(setup: Setup) -> Layout:
    return Layout({"logits": (len(setup.task.splits["public"]), len(setup.task.classes))})


def _clients(
    setup: Setup, exchange: Logits, unpack: Callable[[], Task], device: str
) -> LogitClients:
    return LogitClients(replace(setup, task=unpack()), exchange, device)


class LogitServer:
    evaluated_state: ClassVar[tuple[str, ...]] = ("own", "alone")

    def __init__(self, setup: Setup, exchange: Logits) -> None:
        self.setup, self.exchange = setup, exchange
        self.layout = logit_layout(setup)
        self.version = torch.zeros(0, device=setup.server_device)
        """Empty until there is a consensus."""
        self.evaluated: dict[int, Array] = {}
        self.client_accuracies: Array | None = None
        # An upload carries the client's weights and two moments besides its logits.
        self.result_bytes = 4 * (self.layout.size + 3 * Layout.of(client_model(setup, 0)).size)

    def clients(self) -> ClientBuilder:
        return partial(_clients, self.setup, self.exchange, self.setup.task.packed())

    def global_weights(self) -> None:
        return None

    def weigh(self, weights: Tensor, damping: Tensor) -> tuple[Tensor, Tensor]:
        """Stale logits get less weight. They are not scaled down, as they are not deltas."""
        return weights * damping, torch.ones_like(damping)

    def apply(self, parts: dict[str, Tensor], aggregated: Callable[[], Updates]) -> bool:
        if not parts["logits"].isfinite().all():
            return False
        self.version = parts["logits"].clone()
        return True

    def expect_poison(self) -> None:
        pass

    def server_model(self) -> None:
        return None

    def evaluation(
        self, round_: int, states: Mapping[int, State], split: str, last: bool
    ) -> Evaluation:
        """Each honest client distils a copy of its model, which is scored. The last is stored."""
        clients, rows = honest_clients(self.setup), len(self.setup.task.splits["public"])
        shared = {"split": split, "last": last}
        jobs = [
            EvaluationJob(round_, serial, client, rows, {"client": states.get(client), **shared})
            for serial, client in enumerate(clients)
        ]
        return Evaluation(jobs, partial(self._merge, clients))

    def _merge(
        self, clients: list[int], found: list[tuple[Metrics, Array | None, list[float]]]
    ) -> Metrics:
        scores, self.evaluated = {}, {}
        self.client_accuracies = np.full(len(self.setup.population), np.nan)
        for client, (score, weights, own) in zip(clients, found, strict=True):
            scores[client] = score
            if weights is not None:
                self.evaluated[client] = weights
                self.client_accuracies[client] = own[0] if own else np.nan
        metrics = mean_metrics(list(scores.values()))
        metrics |= {
            f"worst_{name}": min(score[name] for score in scores.values()) for name in SHARES
        }
        if len(clients) <= MOST_CLIENTS_NAMED:
            metrics |= {
                f"client_{client}_{name}": value
                for client, score in scores.items()
                for name, value in score.items()
                if name in ("accuracy", "alone_accuracy", "accuracy_gain")
            }
        return metrics

    def result(self) -> dict[str, Array]:
        tensors = {
            "consensus": self.version.cpu().numpy().reshape(-1, len(self.setup.task.classes))
        }
        for client, weights in self.evaluated.items():
            model = client_model(self.setup, client)
            assign(model, torch.tensor(weights))
            for name, tensor in named_tensors(model).items():
                tensors[f"client_{client}.{name}"] = tensor.numpy()
        return tensors

    def exports(self) -> dict[str, Array]:
        return {}

    def snapshot(self) -> State:
        return {"version": self.version}

    def restore(self, state: State) -> None:
        self.version = state["version"]
