"""Fitting a run to the machines. Ray would wait for ever on a request that can't be met."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil
from typing import NamedTuple

import torch

from fedray.actors.cluster.limits import free_memory, usable_cores
from fedray.config.scenario import Resources
from fedray.core.errors import InputError
from fedray.core.settings import updated

MOST_ACTORS_BY_DEFAULT = 8
SMALLEST_SHARE = 1e-4
"""Ray's own precision."""


@dataclass(frozen=True)
class Machine:
    cores: int
    gpus: int
    memory: int = 0
    """The bytes that a run's processes may take."""

    @classmethod
    def here(cls) -> "Machine":
        return cls(usable_cores(), torch.cuda.device_count(), free_memory())

    def room(self, threads: int, share: float) -> int:
        by_cores = self.cores // threads
        return min(by_cores, self.gpus * int(1 / share + 1e-9)) if share else by_cores


@dataclass(frozen=True)
class Capacity:
    nodes: Sequence[Machine]
    grows: bool = False
    """Whether more nodes may come. Ray does not tell how many."""

    @property
    def gpus(self) -> int:
        return sum(node.gpus for node in self.nodes)

    def device_for(self, resources: Resources) -> str:
        has_gpus = self.gpus if resources.gpus_per_actor is None else resources.gpus_per_actor
        return resources.device or ("cuda" if has_gpus else "cpu")

    def room(self, resources: Resources) -> int:
        """How many client actors fit now. Where the share is left open, any GPU will do."""
        share = resources.gpus_per_actor or SMALLEST_SHARE * (self.device_for(resources) == "cuda")
        return sum(node.room(resources.threads_per_actor, share) for node in self.nodes)

    def widest_share(self, actors: int, threads: int) -> float:
        """The largest even share of a GPU with which so many actors fit, or 0."""
        for sharing in range(ceil(actors / self.gpus), actors + 1) if self.gpus else ():
            if sum(node.room(threads, _share_of(sharing)) for node in self.nodes) >= actors:
                return _share_of(sharing)
        return 0.0

    def __str__(self) -> str:
        cores = sum(node.cores for node in self.nodes)
        holder = "this machine has" if len(self.nodes) == 1 else f"the {len(self.nodes)} nodes have"
        return f"{holder} {cores} core(s) and {self.gpus} GPU(s)"


def _share_of(sharing: int) -> float:
    """Rounded down, so that the shares of one GPU always fit on it."""
    return 10_000 // sharing / 10_000


class GpuMemory(NamedTuple):
    """In bytes: what a card has, and what each process of a run needs of it."""

    card: int
    actor: int
    server: int


def fit(
    resources: Resources,
    capacity: Capacity,
    calls_at_once: int,
    memory: GpuMemory | None = None,
    side_by_side: int = 1,
) -> Resources:
    """With what was left open filled in. Refuses what the machines don't have and won't get."""
    resources = updated(resources, device=capacity.device_for(resources))
    on_gpus, per_card = resources.device == "cuda", None
    if memory is not None:
        if resources.server_device is None and 2 * memory.server > memory.card:
            resources = updated(resources, server_device="cpu")
        server = 0 if resources.server_device == "cpu" else memory.server
        # In a study each actor may have a server of its own beside it.
        once, each = (server, 0) if side_by_side == 1 else (0, server)
        per_card = max(1, (memory.card - once) // (memory.actor + each))

    room = capacity.room(resources)
    by_memory = per_card * capacity.gpus if per_card and not resources.gpus_per_actor else room
    usual = max(MOST_ACTORS_BY_DEFAULT, capacity.gpus)
    actors = resources.actors or max(1, min(room, by_memory, calls_at_once * side_by_side, usual))
    if actors > room and not capacity.grows:
        gpus = f" and {resources.gpus_per_actor or 'a'} GPU" * on_gpus
        raise InputError(
            f"asks for {actors} actor(s) with {resources.threads_per_actor} core(s){gpus} each, "
            f"but {capacity}.",
            ("resources",),
        )
    share = resources.gpus_per_actor or 0.0
    if on_gpus and not share:
        there = capacity.widest_share(actors, resources.threads_per_actor)
        share = there or _share_of(min(actors, per_card or 1))
    return updated(resources, actors=actors, gpus_per_actor=share)


@dataclass(frozen=True)
class Allotment:
    """A run's part of the cluster: so many client actors, as one of `count` runs side by side."""

    actors: int
    count: int = 1
    stop: threading.Event | None = None
    anywhere: bool = False
    """Whether its server goes where its actors are, and not to the driver's node."""
