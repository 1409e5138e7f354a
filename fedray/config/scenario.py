"""A scenario: all the settings that determine a run."""

from typing import Annotated, Literal, Self

import torch
from pydantic import AfterValidator, Field, model_validator

from fedray.config.exchange import EXCHANGES, AnyExchange
from fedray.config.groups import AttackerGroup, Clients
from fedray.config.pretraining import Surrogate, WarmStart
from fedray.config.protocol import PROTOCOLS, AnyProtocol
from fedray.config.server import ServerSettings
from fedray.core.errors import InputError, Key
from fedray.core.settings import Count, FilePath, Name, Positive, Settings, Whole
from fedray.core.targets import AnyCall
from fedray.core.windows import Rounds
from fedray.models.base import AnyModel
from fedray.policies.defenses.base import AnyStage
from fedray.tasks.backdoor import AnyBackdoor
from fedray.tasks.task import AnyData
from fedray.training.settings import Train

MetricName = Annotated[str, Field(pattern=r"^[a-z][a-z0-9_]{0,49}$")]


class Evaluate(Settings):
    every: Count = 1
    """The rounds between evaluations. The last round is always evaluated."""
    split: Literal["test", "validation"] = "test"
    """Choose settings on `validation` (see data.validation_fraction), and report `test`."""
    keep_best: MetricName | None = None
    """A metric, such as `accuracy` or `loss`, that each evaluation also measures on the validation
    rows. The stored model and the final metrics are then those of the round in which it was best,
    `best_round`. The curves stay those of each round's model."""
    per_client: Literal["label_mix", "own_rows"] = "label_mix"
    """Each honest client's final accuracy is on the held-out rows, weighted to its mix of labels,
    which costs nothing. With `own_rows` it is on the rows that the client trained on."""
    metrics: dict[MetricName, AnyCall] = {}
    """Your own, by name. Each is a function of all held-out rows' outputs and labels, and returns a
    number. Outputs have a column of logits for each class."""


class Record(Settings):
    updates: Rounds | None = None
    """A window of rounds, as `20-22`, whose uploaded updates are kept as vectors."""


class Checkpoint(Settings):
    """A checkpoint is written when either interval has passed. Neither changes the result."""

    every: Count | None = None
    """The interval in rounds."""
    seconds: Positive = 10.0
    """The interval in seconds of wall-clock time."""
    keep_mib: Whole = 256
    """A finished run keeps its last checkpoint if that has at most so many MiB. Extending a run
    that kept none computes it again from round 1."""


def _device(name: str) -> str:
    try:
        device = torch.device(name)
    except RuntimeError:
        device = torch.device("meta")
    if device.type == "meta":
        raise InputError(f"{name!r} is no device that torch computes on. Try cpu or cuda.")
    if device.index:
        raise InputError(f"write {device.type}, and choose cards with CUDA_VISIBLE_DEVICES.")
    return device.type


Device = Annotated[str, AfterValidator(_device)]


class Resources(Settings):
    device: Device | None = None
    """A torch device, such as `cpu` or `cuda`. By default a GPU where there is one."""
    server_device: Device | None = None
    """Where attacks on uploads and the defense run: `device`, or `cpu`. By default `device`, unless
    a round would take over half of a GPU's memory."""
    actors: Count | None = None
    """Client actors; by default as many as cores and GPU memory allow, up to 8 or one per GPU."""
    gpus_per_actor: Annotated[float, Field(ge=0, le=1)] | None = None
    """By default all available GPUs, shared evenly. It also caps an actor's GPU memory."""
    spread: bool = True
    """Reserve more than `gpus_per_actor` if that spreads the actors over more GPUs."""
    threads_per_actor: Count = 1
    """Unlike the number of actors, this changes the result's last bits."""

    @model_validator(mode="after")
    def _keys_fit_together(self) -> Self:
        wants_gpu = self.device == "cuda"
        if (
            self.device
            and self.gpus_per_actor is not None
            and bool(self.gpus_per_actor) != wants_gpu
        ):
            message = f"must be {'above 0' if wants_gpu else '0'} with the device {self.device}."
            raise InputError(message, ("gpus_per_actor",))
        if self.server_device not in (None, "cpu", self.device):
            raise InputError("must be `cpu`, or the same as `device`.", ("server_device",))
        return self


class Scenario(Settings):
    """Only `data` is required."""

    name: Name = "run"
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0
    rounds: Count = 50
    """A round is one server update, counted from 1."""
    plugins: list[FilePath] = []
    """Python files or packages that add kinds. They run with your permissions."""
    data: AnyData
    model: AnyModel | None = None
    """By default the usual one for the kind of data."""
    init: FilePath | None = None
    """The folder of a run whose weights this one starts from, at round 1."""
    warm_start: WarmStart | None = None
    """Training that comes before round 1. A study computes it once."""
    clients: Clients = Field(default_factory=Clients)
    train: Train = Field(default_factory=Train)
    exchange: AnyExchange = Field(default_factory=lambda: EXCHANGES.parse("deltas"))
    protocol: AnyProtocol = Field(default_factory=lambda: PROTOCOLS.parse("sync"))
    server: ServerSettings = Field(default_factory=ServerSettings)
    backdoor: AnyBackdoor | None = None
    """A backdoor's goal, measured in every evaluation whether or not anyone attacks."""
    attackers: list[AttackerGroup] = []
    surrogate: Surrogate | None = None
    """The trained model that attacks such as `fgsm` craft adversarial examples against."""
    defense: list[AnyStage] = []
    """The stages in order. Without an aggregator, the updates are averaged."""
    evaluate: Evaluate = Field(default_factory=Evaluate)
    record: Record = Field(default_factory=Record)
    checkpoint: Checkpoint = Field(default_factory=Checkpoint)
    resources: Resources = Field(default_factory=Resources)

    def trains(self) -> dict[Key, Train]:
        """The scenario's `train` and those of its groups, by their keys."""
        trains: dict[Key, Train] = {("train",): self.train}
        for key, groups in (
            (("clients", "groups"), self.clients.groups),
            (("attackers",), self.attackers),
        ):
            trains |= {(*key, i, "train"): one.train for i, one in enumerate(groups) if one.train}
        return trains

    def needs_surrogate(self, within_rounds: int) -> bool:
        return any(
            attack.needs_surrogate and entry.rounds.first <= within_rounds
            for group in self.attackers
            for entry in group.schedule
            for attack in entry.attack
        )
