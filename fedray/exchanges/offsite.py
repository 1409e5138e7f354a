"""Offsite tuning: the data owners never see the middle of the model, nor the server their rows."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import replace
from functools import partial
from operator import itemgetter
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field
from safetensors.numpy import save
from torch import Tensor, nn

from fedray.config.exchange import ExchangePlan
from fedray.config.setup import Setup
from fedray.core.arrays import Array, State
from fedray.core.buffers import BufferReset
from fedray.core.errors import InputError
from fedray.core.jobs import (
    ClientBuilder,
    EvaluationJob,
    ExchangeClient,
    Job,
    Measurement,
    Upload,
    Versions,
    grouped,
)
from fedray.core.layout import assign, flatten, trainable
from fedray.core.settings import Count, Positive, Whole, updated
from fedray.core.streams import stream, torch_seeded
from fedray.exchanges.adapters import Adapters, tokenizer_saver
from fedray.exchanges.base import Evaluation
from fedray.exchanges.delta_clients import DeltaClients
from fedray.exchanges.deltas import DeltaServer
from fedray.exchanges.emulator import distil_emulator
from fedray.models.transformer import Transformer, saved
from fedray.models.vision import ImageClassifier
from fedray.tasks.task import Metrics, Task
from fedray.training.job import TrainingContext, TrainingJob
from fedray.training.sequential import SequentialTrainer
from fedray.training.settings import Train

COMPARED = ("accuracy", "perplexity")
"""The task's metrics that are measured with the emulator too."""


class Offsite(Adapters):
    """Clients train the model's outer blocks, and a classifier's head, around a frozen emulator:
    the middle blocks with some dropped. The server plugs the result into the full model.

    `offsite_accuracy` and a decoder's `offsite_perplexity` are with the emulator.
    `plugin_accuracy`, like every other metric, is with the full middle and the head that was
    trained offsite. Xiao et al., "Offsite-Tuning: Transfer Learning without Full Model".
    """

    kind: str = "offsite"
    adapter_blocks: Count = 2
    """How many blocks are trained at each end of the model."""
    emulator_blocks: Annotated[int, Field(ge=2)] | None = None
    """How many middle blocks are kept, evenly spaced; by default half."""
    distil_epochs: Whole = 0
    """The server first fits the emulator to the full middle, on the public rows."""
    distil_lr: Positive = 1e-4
    plugin_head: Literal["reuse", "also_leaky"] = "reuse"
    """With `also_leaky` the server ends by training a new head on everyone's private rows, which
    breaks the privacy that offsite tuning is for, and reports `leaky_plugin_accuracy`. With
    `evaluate.keep_best`, that head is the one of its best epoch by validation accuracy."""
    leaky_epochs: Count = 10
    leaky_lr: Positive = 1e-5

    def kept(self, blocks: int) -> list[int]:
        """The emulator's blocks, counted from the first middle one."""
        middle = blocks - 2 * self.adapter_blocks
        count = self.emulator_blocks or max(2, middle // 2)
        if count > middle:
            raise InputError(
                f"this model has {blocks} blocks, too few for {self.adapter_blocks} at each end "
                f"and an emulator of {count}.",
                ("exchange",),
            )
        return [round(index * (middle - 1) / (count - 1)) for index in range(count)]

    def adapt(self, model: Transformer) -> Transformer:
        if isinstance(model, ImageClassifier):
            raise InputError("offsite tuning is for text. Use `lora`.", ("exchange", "kind"))
        if self.plugin_head != "reuse" and not model.heads():
            raise InputError("a decoder keeps its own head.", ("exchange", "plugin_head"))
        blocks, ends = getattr(*model.blocks()), self.adapter_blocks
        model.requires_grad_(False)
        for part in (*blocks[:ends], *blocks[-ends:], *model.heads().values()):
            part.requires_grad_(True)
        return model

    def plan(self, setup: Setup) -> ExchangePlan:
        plan = super().plan(setup)
        if self.distil_epochs and not len(setup.task.splits["public"]):
            message = "the emulator is distilled on public rows. Set data.public_fraction."
            raise InputError(message, ("exchange", "distil_epochs"))
        blocks = len(getattr(*self.outline(setup).blocks()))
        middle = blocks - 2 * self.adapter_blocks
        kept = f"keeps blocks {', '.join(map(str, self.kept(blocks)))} of the middle {middle}"
        leak = "the leaky head trains on private rows" if self.plugin_head != "reuse" else None
        metrics = tuple(f"offsite_{name}" for name in COMPARED if name in setup.task.metrics)
        trainers = plan.trainers | {"emulator": kept}
        return replace(plan, trainers=trainers, leak=leak or plan.leak, metrics=metrics)

    def without_preparation(self) -> Self:
        return updated(self, distil_epochs=0)

    def server(self, setup: Setup) -> "OffsiteServer":
        return OffsiteServer(setup, self)


class OffsiteWorkers:
    """Clients train with the emulator alone. The full model is there only to evaluate for the
    server.
    """

    def __init__(self, emulated: ClientBuilder, full: ClientBuilder, device: str) -> None:
        self.emulated, self.full = emulated(device), full(device)

    def work(
        self, jobs: Sequence[Job], versions: Versions, out: Tensor | None = None
    ) -> list[Upload]:
        return self.emulated.work(jobs, versions, out)

    def evaluate(self, jobs: Sequence[EvaluationJob], versions: Versions) -> list[Measurement]:
        return [
            measurement
            for group in grouped(jobs, self._half)
            for measurement in self._half(group[0]).evaluate(group, versions)
        ]

    def _half(self, job: EvaluationJob) -> ExchangeClient:
        return self.emulated if job.state and job.state.get("emulated") else self.full


class OffsiteServer(DeltaServer):
    """One model, whose middle is swapped for the emulator when needed."""

    model: Transformer

    def __init__(self, setup: Setup, exchange: Offsite) -> None:
        super().__init__(setup, exchange.initial_model(setup))
        self.exchange, self.leaky_head = exchange, dict[str, Array]()
        self.place = self.model.blocks()
        full, ends = getattr(*self.place), exchange.adapter_blocks
        emulator = nn.ModuleList(deepcopy(full[ends + index]) for index in exchange.kept(len(full)))
        self.small = nn.ModuleList([*full[:ends], *emulator, *full[-ends:]])
        if exchange.distil_epochs:
            both = nn.ModuleList([self.model, emulator]).to(setup.server_device)
            distil_emulator(
                self.model,
                setup.task.on(setup.server_device),
                full[-ends - 1],
                emulator,
                self.emulating,
                setup.scenario.train.model_copy(
                    update={
                        "lr": exchange.distil_lr,
                        "epochs": exchange.distil_epochs,
                        "max_steps": None,
                    }
                ),
                stream(setup.scenario.seed, "emulator"),
            )
            both.cpu()
            self.reset_buffers = BufferReset(self.model)

    @contextmanager
    def emulating(self) -> Iterator[None]:
        full = getattr(*self.place)
        setattr(*self.place, self.small)
        try:
            yield
        finally:
            setattr(*self.place, full)

    def clients(self) -> ClientBuilder:
        return partial(OffsiteWorkers, self.trainers(), super().trainers())

    def trainers(self) -> Callable[[str], DeltaClients]:
        """With the emulator. The server's own update uses it too, to compare with theirs."""
        with self.emulating():
            return super().trainers()

    def evaluation(
        self, round_: int, states: Mapping[int, State], split: str, last: bool
    ) -> Evaluation:
        plugged_in, task = super().evaluation(round_, states, split, last), self.setup.task
        clean = [chunk for chunk in self.chunks(split) if not chunk.triggered]

        def merge_plugged_in(found: list[Array]) -> Metrics:
            metrics = plugged_in.merge(found)
            return metrics | {"plugin_accuracy": metrics["accuracy"]}

        def merge_emulated(found: list[Array]) -> Metrics:
            scores = task.merge(split, clean, found)
            metrics = {f"offsite_{name}": scores[name] for name in COMPARED if name in scores}
            if last and self.exchange.plugin_head == "also_leaky":
                placed = task.on(self.setup.server_device)
                leaky = placed.evaluate(self._with_leaky_head(placed), split)
                metrics["leaky_plugin_accuracy"] = leaky["accuracy"]
            return metrics

        state = {"split": split, "emulated": True}
        emulated = Evaluation.of(round_, enumerate(clean), state, merge_emulated)
        return Evaluation.joined([Evaluation(plugged_in.jobs, merge_plugged_in), emulated])

    def _with_leaky_head(self, task: Task) -> nn.Module:
        scenario, exchange = self.setup.scenario, self.exchange
        self.current_model()
        model, rng = deepcopy(self.model), stream(scenario.seed, "leaky head")
        model.body.requires_grad_(False)
        with torch_seeded(rng):
            for head in model.heads().values():
                for layer in head.modules():
                    if isinstance(layer, nn.Linear):
                        layer.reset_parameters()

        trainer, rows = SequentialTrainer(model, task), np.arange(len(task.splits["train"]))
        changes: dict[str, Any] = {"lr": exchange.leaky_lr, "epochs": 1, "keep_optimizer": True}
        changes |= {"algorithm": "fedavg", "prox_mu": 0.0, "max_steps": None}
        settings = Train.model_validate(scenario.train.model_dump() | changes)
        weights, optimizer, candidates = flatten(model), None, []
        for epoch in range(exchange.leaky_epochs):
            progress = epoch, exchange.leaky_epochs
            context = TrainingContext(
                settings, task.splits["train"], task.loss, len(rows), progress
            )
            trainer.train([training := TrainingJob(weights, rows, rng, optimizer)], context)
            weights, optimizer = training.trained, training.optimizer
            if scenario.evaluate.keep_best:
                assign(model, weights)
                candidates.append((task.evaluate(model, "validation")["accuracy"], weights))
        assign(model, max(candidates, key=itemgetter(0))[1] if candidates else weights)
        self.leaky_head = {
            name: value.detach().cpu().numpy() for name, value in trainable(model).items()
        }
        return model

    def exports(self) -> dict[str, Array]:
        self.current_model()
        files = saved(
            "transformers", self.model.network.save_pretrained, tokenizer_saver(self.setup)
        )
        if self.leaky_head:
            files["leaky_head.safetensors"] = np.frombuffer(save(self.leaky_head), dtype=np.uint8)
        return files
