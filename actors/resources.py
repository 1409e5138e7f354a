"""Fitting a run to the machine. Ray would wait for ever on a request that can't be met."""

import os
from dataclasses import dataclass
from math import ceil

import psutil
import torch

from fedray.core.errors import InputError
from fedray.engine.scenario import Resources

MOST_ACTORS_BY_DEFAULT = 8


@dataclass(frozen=True)
class Machine:
    cores: int
    gpus: int

    @classmethod
    def here(cls) -> "Machine":
        allowed = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else None
        return cls(len(allowed) if allowed else psutil.cpu_count() or 1, torch.cuda.device_count())

    def room(self, resources: Resources) -> int:
        """How many client actors fit."""
        by_cores = self.cores // resources.threads_per_actor
        share = resources.gpus_per_actor
        return min(by_cores, self.gpus * int(1 / share + 1e-9)) if share else by_cores


def fit(resources: Resources, machine: Machine, jobs_at_once: int) -> None:
    """Fill in what was left open, and refuse what is not there."""
    room = machine.room(resources)
    actors = resources.actors or max(1, min(room, jobs_at_once, MOST_ACTORS_BY_DEFAULT))
    if actors > room:
        gpus = f" and {resources.gpus_per_actor} GPU" if resources.gpus_per_actor else ""
        raise InputError(
            f"asks for {actors} actor(s) with {resources.threads_per_actor} core(s){gpus} each, "
            f"but this machine has {machine.cores} core(s) and {machine.gpus} GPU(s).",
            ("resources",),
        )
    resources.actors = actors
    if resources.gpus_per_actor is None:
        # Rounded down to Ray's own precision, so that the shares of one GPU always fit on it.
        share = 10_000 // ceil(actors / machine.gpus) / 10_000 if machine.gpus else 0.0
        resources.gpus_per_actor = share
