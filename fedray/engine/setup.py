"""A scenario joined with its data, checked and ready to run."""

from dataclasses import dataclass, replace
from functools import cached_property
from hashlib import sha256
from typing import TYPE_CHECKING

from fedray.core.arrays import Array
from fedray.core.plugins import Plugin
from fedray.engine.groups import AttackerGroup, ClientGroup
from fedray.engine.latency import Latency
from fedray.engine.population import NONE, Population
from fedray.policies.schedule import Entry
from fedray.tasks.task import Model, Task
from fedray.tasks.text.task import TextTask
from fedray.training.settings import Train

if TYPE_CHECKING:
    from fedray.engine.exchanges.base import Outline
    from fedray.engine.scenario import Scenario


@dataclass(frozen=True)
class Setup:
    scenario: "Scenario"
    task: Task
    population: Population
    initial: dict[str, Array] | None = None
    """The tensors of the run that `init` names."""
    plugins: tuple[Plugin, ...] = ()

    @cached_property
    def outline(self) -> "Outline":
        """Working it out refuses what the exchange can't run."""
        return self.scenario.exchange.check(self)

    def for_clients(self) -> "Setup":
        """Without the way to the pretrained model's files."""
        task = self.task
        return replace(
            self, task=replace(task, pretrained=None) if isinstance(task, TextTask) else task
        )

    def group_of(self, client: int) -> ClientGroup | None:
        index = self.population.group[client]
        return None if index == NONE else self.scenario.clients.groups[index]

    def gang_of(self, client: int) -> AttackerGroup | None:
        index = self.population.gang[client]
        return None if index == NONE else self.scenario.attackers[index]

    def entry_of(self, client: int, entry: int) -> Entry:
        return self.scenario.attackers[int(self.population.gang[client])].schedule[entry]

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
        groups = (self.gang_of(client) if attacked else None, self.group_of(client))
        return [group for group in groups if group is not None]

    @cached_property
    def data_fingerprint(self) -> str:
        """Covers all that was read from files outside the scenario."""
        digest = sha256(
            "".join([self.task.fingerprint, *(p.source for p in self.plugins)]).encode()
        )
        population = self.population
        initial = [tensor for _, tensor in sorted((self.initial or {}).items())]
        for array in (population.rows, population.latency, population.attack_latency, *initial):
            digest.update(array.tobytes())
        return digest.hexdigest()
