"""A scenario joined with its data, checked and ready to run."""

import json
from dataclasses import dataclass, field, replace
from functools import cached_property
from hashlib import sha256
from typing import TYPE_CHECKING

from fedray.core.arrays import Array
from fedray.core.plugins import Plugin
from fedray.config.groups import AttackerGroup, ClientGroup
from fedray.config.latency import Latency
from fedray.config.population import NONE, Population
from fedray.policies.attacks.schedule import Entry
from fedray.tasks.task import Model, Task
from fedray.training.settings import Train

if TYPE_CHECKING:
    from fedray.exchanges.base import ExchangePlan
    from fedray.config.scenario import Scenario


@dataclass(frozen=True)
class Setup:
    scenario: "Scenario"
    task: Task
    population: Population
    initial: dict[str, Array] | None = None
    """The tensors of the run that `init` names, and later those of the warm start."""
    plugins: tuple[Plugin, ...] = ()
    pretraining: dict[str, "Setup"] = field(default_factory=dict)
    """The runs that have yet to come first, by the field that their model will fill."""
    surrogate: dict[str, Array] | None = None
    stage_files: tuple[str, ...] = ()
    """Digests of what the defense reads."""

    @cached_property
    def outline(self) -> "Outline":
        """Working it out refuses what the exchange can't run."""
        return self.scenario.exchange.check(self)

    def for_clients(self) -> "Setup":
        """Without the way to the pretrained model's files."""
        return replace(self, task=self.task.for_clients())

    def group_of(self, client: int) -> ClientGroup | None:
        index = self.population.group[client]
        return None if index == NONE else self.scenario.clients.groups[index]

    def attacker_group_of(self, client: int) -> AttackerGroup | None:
        index = self.population.attacker_group[client]
        return None if index == NONE else self.scenario.attackers[index]

    def entry_of(self, client: int, entry: int) -> Entry:
        return self.scenario.attackers[int(self.population.attacker_group[client])].schedule[entry]

    def model_of(self, client: int) -> Model:
        group = self.group_of(client)
        model = group.model if group and group.model else self.scenario.model
        assert model is not None
        return model

    def train_of(self, client: int, attacked: bool) -> Train:
        for group in self._groups(client, attacked):
            if group.train is not None:
                return group.train
        return self.scenario.train

    def latency_of(self, client: int, attacked: bool) -> tuple[Latency, float]:
        """The client's kind of latency, and its usual value."""
        usual = (self.population.attack_latency if attacked else self.population.latency)[client]
        for group in self._groups(client, attacked):
            if group.latency is not None:
                return group.latency, float(usual)
        return self.scenario.clients.latency, float(usual)

    def _groups(self, client: int, attacked: bool) -> list[AttackerGroup | ClientGroup]:
        if not attacked and not self.scenario.clients.groups:
            return []
        groups = (self.attacker_group_of(client) if attacked else None, self.group_of(client))
        return [group for group in groups if group is not None]

    @cached_property
    def data_fingerprint(self) -> str:
        """Covers all that was read from files outside the scenario."""
        population = self.population
        digest = sha256(self.format_1_fingerprint.encode())
        # A column of the data may say where the rows are cut, and who is in a group.
        for array in (population.starts, population.group, population.attacker_group):
            digest.update(array.tobytes())
        digest.update(json.dumps(self.task.classes).encode())
        return digest.hexdigest()

    @property
    def format_1_fingerprint(self) -> str:
        """The part of it that studies and searches of format 1 have stored."""
        texts = self.task.fingerprint, *self.stage_files, *(p.source for p in self.plugins)
        digest = sha256("".join(texts).encode())
        population = self.population
        initial = [tensor for _, tensor in sorted((self.initial or {}).items())]
        for array in (population.rows, population.latency, population.attack_latency, *initial):
            digest.update(array.tobytes())
        return digest.hexdigest()

    def has_fingerprint(self, stored: str) -> bool:
        return stored == self.data_fingerprint or stored == self.format_1_fingerprint
