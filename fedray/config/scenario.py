"""A scenario: everything that a run is a function of."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from fedray.core.errors import InputError, Key, under
from fedray.core.settings import Count, FilePath, Name, Positive, Settings
from fedray.exchanges import AnyExchange, Deltas
from fedray.config.groups import AttackerGroup, Clients, Group
from fedray.config.pretraining import Surrogate, WarmStart
from fedray.engine.protocols import AnyProtocol, Sync
from fedray.config.server import ServerSettings
from fedray.policies.defenses.chain_checks import name_stages
from fedray.policies.defenses.base import AnyStage
from fedray.tasks.backdoor import AnyBackdoor
from fedray.tasks.partitions import PARTITIONS
from fedray.tasks.task import MODELS, AnyData, AnyModel
from fedray.training.settings import Train

FEDASYNC_PROX_MU = 0.01
SURROGATE_ROUNDS = 20


class Evaluate(Settings):
    every: Count = 1
    """In rounds; and always after the last."""
    split: Literal["test", "validation"] = "test"
    """Choose settings on `validation` (see data.validation_fraction), and report `test`."""


class Checkpoint(Settings):
    """A checkpoint is written when either is due. Neither changes the result."""

    every: Count | None = None
    """In rounds."""
    seconds: Positive = 10.0
    """Of real time."""


class Resources(Settings):
    actors: Count | None = None
    """Client actors; by default as many as the cores allow, up to 8 or one a GPU."""
    gpus_per_actor: Annotated[float, Field(ge=0, le=1)] | None = None
    """By default the GPUs that are there, shared evenly. It caps an actor's memory too."""
    spread: bool = True
    """Reserve more than that where it spreads the actors over more GPUs."""
    threads_per_actor: Count = 1
    """Unlike the number of actors, this changes the result's last bits."""


class Scenario(Settings):
    """Only `data` is required."""

    name: Name = "run"
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0
    rounds: Count = 50
    """A round is one server update, counted from 1."""
    plugins: list[FilePath] = []
    """Python files that add kinds. They are run, with your rights."""
    data: AnyData
    model: AnyModel | None = None
    """By default the usual one for the kind of data."""
    init: FilePath | None = None
    """The folder of a run whose weights this one starts from, at round 1."""
    warm_start: WarmStart | None = None
    """Training that comes before round 1. A study computes it once."""
    clients: Clients = Field(default_factory=Clients)
    train: Train = Field(default_factory=Train)
    exchange: AnyExchange = Field(default_factory=Deltas)
    protocol: AnyProtocol = Field(default_factory=Sync)
    server: ServerSettings = Field(default_factory=ServerSettings)
    backdoor: AnyBackdoor | None = None
    """A backdoor's goal, measured in every evaluation whether or not anyone attacks."""
    attackers: list[AttackerGroup] = []
    surrogate: Surrogate | None = None
    """The trained model that attacks such as `fgsm` poison against."""
    defense: list[AnyStage] = []
    """In order; with no aggregator the chain ends in the mean."""
    evaluate: Evaluate = Field(default_factory=Evaluate)
    checkpoint: Checkpoint = Field(default_factory=Checkpoint)
    resources: Resources = Field(default_factory=Resources)

    @model_validator(mode="after")
    def _fill(self) -> Self:
        if self.model is None:
            self.model = MODELS.parse(self.data.default_model)  # type: ignore[assignment]
        if "partition" not in self.clients.model_fields_set:
            self.clients.partition = PARTITIONS.parse(self.data.default_partition())  # type: ignore[assignment]
        if self.server.weights is None:
            plain_sync = self.protocol.synchronous and self.protocol.divisor is None
            by_examples = plain_sync and self.exchange.shares_model
            self.server.weights = "examples" if by_examples else "equal"
        with under("defense"):
            name_stages(self.defense)
        with under("clients", "groups"):
            _name_groups(self.clients.groups, "group")
        with under("attackers"):
            _name_groups(self.attackers, "attackers")

        if "public_fraction" not in self.data.model_fields_set:
            self.data.public_fraction = self.exchange.public_fraction
        written = self.exchange.train_defaults | self.train.model_dump(exclude_unset=True)
        self.train = self._complete(written)
        for group in (*self.clients.groups, *self.attackers):
            if group.train is not None:
                group.train = self._complete(written | group.train.model_dump(exclude_unset=True))
        self._fill_pretraining(written)
        return self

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

    def _fill_pretraining(self, written: dict[str, Any]) -> None:
        if not self.needs_surrogate(self.rounds):
            self.surrogate = None
        elif self.surrogate is None:
            self.surrogate = Surrogate(rounds=min(self.rounds, SURROGATE_ROUNDS))
        if self.surrogate is not None:
            self.surrogate.model = self.surrogate.model or self.model
        for earlier in filter(None, (self.warm_start, self.surrogate)):
            own = earlier.train.model_dump(exclude_unset=True) if earlier.train else {}
            earlier.train = self._complete(earlier.inherited(written) | own)

    def _complete(self, written: dict[str, Any]) -> Train:
        if written.get("optimizer", "sgd") != "sgd":
            # A group that changes the optimizer does not inherit SGD's momentum.
            written = written | {"momentum": 0.0}
        train = Train.model_validate(written)
        train.lr = train.rate
        if train.prox_mu is None:
            train.prox_mu = FEDASYNC_PROX_MU if self.protocol.mixes_models else 0.0
        if train.report_losses is None:
            train.report_losses = any(stage.needs_reports for stage in self.defense)
        return train


def _name_groups(groups: Sequence[Group], stem: str) -> None:
    for index, group in enumerate(groups):
        group.name = group.name or (f"{stem}_{index + 1}" if index else stem)
        if any(group.name == earlier.name for earlier in groups[:index]):
            raise InputError(f"the name {group.name!r} is taken.", (index, "name"))
