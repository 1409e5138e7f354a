"""A parameter server with its client actors. Actors stay warm from one run to the next."""

import sys
import threading
import time
from dataclasses import dataclass
from typing import Any, NamedTuple

import ray

from fedray.actors.client import ClientActor
from fedray.actors.cluster import connection
from fedray.actors.server import ParameterServer
from fedray.config.scenario import Resources
from fedray.core.errors import RunError

START_SECONDS = 180
NOTICE_SECONDS = 30


class ActorShape(NamedTuple):
    """The resources of one client actor."""

    threads: int
    gpu_share: float
    """The share of a GPU's memory that it may use."""
    gpu_reserved: float

    @classmethod
    def of(cls, resources: Resources, sharing: int) -> "ActorShape":
        """Ray packs fractions onto as few GPUs as it can, so reserving more spreads actors out."""
        threads, share = resources.threads_per_actor, resources.gpus_per_actor or 0.0
        spread = (
            share and resources.spread and connection.available().widest_share(sharing, threads)
        )
        return cls(threads, share, max(share, spread))


@dataclass(frozen=True)
class ActorGroup:
    shape: ActorShape
    server: Any
    clients: list[Any]

    def describe(self, stop: threading.Event | None = None) -> list[dict[str, Any]]:
        """Waits until every actor answers; the server comes first."""
        asked = [actor.describe.options(max_task_retries=3) for actor in self.clients]
        calls = [method.remote() for method in (self.server.describe, *asked)]
        began, notices = time.monotonic(), 1
        while missing := len(ray.wait(calls, num_returns=len(calls), timeout=0.5)[1]):
            if stop and stop.is_set():
                raise KeyboardInterrupt
            if (waited := time.monotonic() - began) > notices * NOTICE_SECONDS:
                notices, grows = notices + 1, bool(connection.available().at_most)
                if waited > START_SECONDS and not grows:
                    raise RunError(f"waited {waited:.0f} s in vain for {self._wanted(missing)}.")
                helper = "the autoscaler" if grows else "Ray"
                print(f"waiting for {helper} to start {self._wanted(missing)}", file=sys.stderr)
        described: list[dict[str, Any]] = ray.get(calls)
        return described

    def _wanted(self, count: int) -> str:
        free = ray.available_resources()
        return (
            f"{count} actor(s) with {self.shape.threads} core(s) and {self.shape.gpu_reserved:g} "
            f"GPU each; {free.get('CPU', 0):g} core(s) and {free.get('GPU', 0):g} GPU(s) are free"
        )

    def kill(self) -> None:
        for actor in (self.server, *self.clients):
            ray.kill(actor)


class WarmActors:
    """The idle actors, all of one shape."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.session: tuple[str, str] | None = None
        self.shape: ActorShape | None = None
        self.servers: list[Any] = []
        self.clients: list[Any] = []

    def acquire(self, shape: ActorShape, actors: int) -> ActorGroup:
        with self.lock:
            self._clear_unless(shape)
            server = self.servers.pop() if self.servers else _new_server(shape)
            clients = [
                self.clients.pop() if self.clients else _new_client(shape) for _ in range(actors)
            ]
        return ActorGroup(shape, server, clients)

    def release(self, group: ActorGroup) -> None:
        with self.lock:
            self._clear_unless(group.shape)
            self.servers.append(group.server)
            self.clients += group.clients

    def _clear_unless(self, shape: ActorShape) -> None:
        context = ray.get_runtime_context()
        session = context.get_job_id(), context.get_node_id()
        if (session, shape) == (self.session, self.shape):
            return
        if session == self.session:
            for actor in (*self.servers, *self.clients):
                ray.kill(actor)
        self.session, self.shape, self.servers, self.clients = session, shape, [], []


def _new_server(shape: ActorShape) -> Any:
    # Beside the driver, whose model files it reads. It mostly waits, so it reserves no core.
    here = {"ray.io/node-id": ray.get_runtime_context().get_node_id()}
    return ray.remote(num_cpus=0, label_selector=here)(ParameterServer).remote(shape.threads)


def _new_client(shape: ActorShape) -> Any:
    actor = ray.remote(
        num_cpus=shape.threads,
        num_gpus=shape.gpu_reserved,
        max_restarts=-1,
        scheduling_strategy="SPREAD",
    )
    return actor(ClientActor).remote(shape.threads, shape.gpu_share)


WARM_ACTORS = WarmActors()
