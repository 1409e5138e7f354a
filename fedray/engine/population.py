"""The simulated clients: a few numbers each, so that a million cost little."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from fedray.core.arrays import Array
from fedray.core.errors import InputError, under
from fedray.core.streams import stream
from fedray.engine.groups import Group
from fedray.engine.latency import Latency
from fedray.tasks.task import Task

if TYPE_CHECKING:
    from fedray.engine.scenario import Scenario

NONE = -1


@dataclass(frozen=True)
class Population:
    rows: Array
    """Training row numbers, client after client, and rising within each."""
    starts: Array
    group: Array
    """Each client's place in `clients.groups`, or NONE."""
    gang: Array
    """Each client's place in `attackers`, or NONE."""
    latency: Array
    attack_latency: Array
    """The usual latency of a client's attacked jobs."""

    def __len__(self) -> int:
        return len(self.group)

    @cached_property
    def sizes(self) -> Array:
        return np.diff(self.starts)

    @cached_property
    def _members(self) -> list[Array]:
        return [np.flatnonzero(self.gang == gang) for gang in range(self.gang.max() + 1)]

    def members(self, gang: int) -> Array:
        return self._members[gang] if gang < len(self._members) else np.arange(0)

    def rows_of(self, client: int) -> Array:
        return self.rows[self.starts[client] : self.starts[client + 1]]


def populate(scenario: "Scenario", task: Task, count: int) -> Population:
    clients, seed = scenario.clients, scenario.seed
    if count > len(task.splits["train"]):
        message = f"{len(task.splits['train'])} training rows are too few for {count} clients."
        raise InputError(message, ("clients", "count"))
    with under("clients", "partition"):
        owners = clients.partition.owners(task, count, stream(seed, "partition"))
    sizes = np.bincount(owners, minlength=count)[:count]
    with under("clients", "latency"):
        latency = clients.latency.usual(count, stream(seed, "latency"))
    with under("clients", "groups"):
        group = _assign(clients.groups, sizes, stream(seed, "groups"))
        latency = _own_latencies(latency, clients.groups, group, seed)
    with under("attackers"):
        gang = _assign(scenario.attackers, sizes, stream(seed, "attackers"))
        attack_latency = _own_latencies(latency, scenario.attackers, gang, seed)
    starts = np.concatenate([[0], sizes.cumsum()])
    rows = owners.argsort(kind="stable")[: starts[-1]]
    return Population(rows, starts, group, gang, latency, attack_latency)


def _assign(groups: Sequence[Group], sizes: Array, rng: np.random.Generator) -> Array:
    """Named ids first. The rest take turns from one shuffle, so a larger share is a superset."""
    count = len(sizes)
    assigned = np.full(count, NONE, dtype=np.int16)
    for index, group in enumerate(groups):
        for place, client in enumerate(group.clients.ids or []):
            key = (index, "clients", "ids", place)
            if client >= count:
                raise InputError(f"there is no client {client}: ids run to {count - 1}.", key)
            if assigned[client] != NONE:
                raise InputError(f"client {client} is listed twice.", key)
            assigned[client] = index

    free = rng.permutation(count) if groups else np.arange(0)
    for index, group in enumerate(groups):
        fit = free[(assigned[free] == NONE) & (sizes[free] >= group.clients.min_rows)]
        share = group.clients.fraction or 0
        wanted = group.clients.count or int(share * count + 0.5)
        if share and not wanted:
            message = f"{share} of {count} clients rounds to nobody. Give a `count`."
            raise InputError(message, (index, "clients"))
        if wanted > len(fit):
            message = f"asks for {wanted} clients, but only {len(fit)} are left."
            raise InputError(message, (index, "clients"))
        assigned[fit[:wanted]] = index
    return assigned


def _own_latencies(usual: Array, groups: Sequence[Group], assigned: Array, seed: int) -> Array:
    for index, group in enumerate(groups):
        own: Latency | None = group.latency
        if own is not None:
            with under(index, "latency"):
                drawn = own.usual(len(usual), stream(seed, "latency"))
            usual = np.where(assigned == index, drawn, usual)
    return usual
