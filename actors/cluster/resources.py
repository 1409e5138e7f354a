"""Fitting a run to the machines. Ray would wait for ever on a request that can't be met."""

import os
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil

import psutil
import torch

from fedray.config.scenario import Resources
from fedray.core.errors import InputError
from fedray.core.settings import updated

MOST_ACTORS_BY_DEFAULT = 8


@dataclass(frozen=True)
class Machine:
    cores: int
    gpus: int

    @classmethod
    def here(cls) -> "Machine":
        allowed = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else None
        return cls(len(allowed) if allowed else psutil.cpu_count() or 1, torch.cuda.device_count())

    def room(self, threads: int, share: float) -> int:
        by_cores = self.cores // threads
        return min(by_cores, self.gpus * int(1 / share + 1e-9)) if share else by_cores


@dataclass(frozen=True)
class Capacity:
    nodes: Sequence[Machine]
    at_most: Sequence[Machine] = ()
    """What an autoscaler may grow them to."""

    @property
    def gpus(self) -> int:
        return sum(node.gpus for node in self.nodes)

    def room(self, resources: Resources, grown: bool = False) -> int:
        """How many client actors fit. Where the share is left open, any GPU will do."""
        threads, share = resources.threads_per_actor, resources.gpus_per_actor
        share = 1e-4 * bool(self.gpus) if share is None else share
        choices = (self.nodes, self.at_most) if grown else (self.nodes,)
        return max(sum(node.room(threads, share) for node in nodes) for nodes in choices)

    def widest_share(self, actors: int, threads: int) -> float:
        """The largest even share of a GPU with which so many actors fit, or 0."""
        for sharing in range(ceil(actors / self.gpus), actors + 1) if self.gpus else ():
            # Rounded down to Ray's own precision, so that the shares of one GPU always fit on it.
            share = 10_000 // sharing / 10_000
            if sum(node.room(threads, share) for node in self.nodes) >= actors:
                return share
        return 0.0

    def __str__(self) -> str:
        nodes = self.at_most or self.nodes
        cores, gpus = sum(node.cores for node in nodes), sum(node.gpus for node in nodes)
        holder = "this machine has" if len(nodes) == 1 else f"the {len(nodes)} nodes have"
        holder = "this cluster can grow to" if self.at_most else holder
        return f"{holder} {cores} core(s) and {gpus} GPU(s)"


def fit(resources: Resources, capacity: Capacity, jobs_at_once: int) -> Resources:
    """With what was left open filled in. Refuses what the machines don't have."""
    usual = max(MOST_ACTORS_BY_DEFAULT, capacity.gpus)
    actors = resources.actors or max(1, min(capacity.room(resources), jobs_at_once, usual))
    if actors > capacity.room(resources, grown=True):
        gpus = f" and {resources.gpus_per_actor} GPU" if resources.gpus_per_actor else ""
        raise InputError(
            f"asks for {actors} actor(s) with {resources.threads_per_actor} core(s){gpus} each, "
            f"but {capacity}.",
            ("resources",),
        )
    if (share := resources.gpus_per_actor) is None:
        there = min(actors, capacity.room(resources))
        share = capacity.widest_share(there, resources.threads_per_actor)
    return updated(resources, actors=actors, gpus_per_actor=share)


@dataclass(frozen=True)
class Allotment:
    """A run's part of the cluster: so many client actors, as one of `count` runs side by side."""

    actors: int
    count: int = 1
    stop: threading.Event | None = None
