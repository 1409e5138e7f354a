"""A parameter server with its client actors. Actors stay warm from one run to the next."""

import sys
import threading
import time
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import ray

from fedray.actors.client import ClientActor
from fedray.actors.cluster.capacity import NOTICE_SECONDS, available, live_nodes
from fedray.actors.cluster.resources import Allotment
from fedray.actors.server import ParameterServer
from fedray.config.scenario import Resources
from fedray.core.errors import RunError, ServerLost

START_SECONDS = 180
SAME_NODE_SECONDS = 10
"""How long a run that could start waits for actors that share a node."""


class ActorShape(NamedTuple):
    """The resources of one client actor."""

    threads: int
    device: str
    gpu_share: float
    """The share of a GPU's memory that it may use."""
    gpu_reserved: float

    @classmethod
    def of(cls, resources: Resources, sharing: int) -> "ActorShape":
        """Ray packs fractions onto as few GPUs as it can, so reserving more spreads actors out."""
        threads, share = resources.threads_per_actor, resources.gpus_per_actor or 0.0
        spread = share and resources.spread and available().widest_share(sharing, threads)
        return cls(threads, resources.device or "cpu", share, max(share, spread))


class PlacedActor(NamedTuple):
    handle: Any
    node: str
    gpus: tuple[str, ...] = ()


@dataclass(frozen=True)
class ActorGroup:
    shape: ActorShape
    server: PlacedActor
    clients: list[PlacedActor]

    def describe(self, stop: threading.Event | None) -> list[dict[str, Any]]:
        """Waits until every actor answers; the server comes first."""
        asked = [one.handle.describe.options(max_task_retries=3) for one in self.clients]
        calls = [method.remote() for method in (self.server.handle.describe, *asked)]
        while ray.wait(calls, num_returns=len(calls), timeout=0.5)[1]:
            _check_stop(stop)
            if {one.node for one in (self.server, *self.clients)} - live_nodes().keys():
                raise ServerLost("a node was lost as the run began.")
        described: list[dict[str, Any]] = ray.get(calls)
        return described


@dataclass(eq=False)
class Request:
    shape: ActorShape
    allotment: Allotment
    began: float = field(default_factory=time.monotonic)
    notices: int = 0
    could_start_at: float | None = None


class WarmActors:
    """Runs queue here for client actors, and take new ones or those that another run has left.

    So a run whose node was lost goes on as soon as any other run ends, or a new node comes.
    """

    def __init__(self) -> None:
        self.changed = threading.Condition()
        self.session: tuple[str, str] | None = None
        self.shape: ActorShape | None = None
        self.requests: list[Request] = []
        self.starting: dict[Any, Any] = {}
        """New actors, by a call that ends once they run."""
        self.idle: list[PlacedActor] = []
        self.servers: list[PlacedActor] = []
        self.in_use = 0

    def acquire(self, shape: ActorShape, allotment: Allotment, server_on_gpu: bool) -> ActorGroup:
        here, server = ray.get_runtime_context().get_node_id(), None
        capacity = available()
        alone = len(capacity.nodes) == 1 and not capacity.grows
        if not server_on_gpu and (alone or not allotment.anywhere):
            server = self._server(shape, here, ())  # It starts while the clients do.
        try:
            clients = self._clients(Request(shape, allotment))
        except BaseException:
            if server:
                ray.kill(server.handle)
            raise
        nodes = Counter(one.node for one in clients)
        beside = max(clients, key=lambda one: (nodes[one.node], one.node == here, one.gpus))
        server = server or self._server(shape, beside.node, beside.gpus * server_on_gpu)
        return ActorGroup(shape, server, clients)

    def release(self, group: ActorGroup, reusable: bool) -> None:
        with self.changed:
            self.in_use -= 1
            if reusable and group.shape == self.shape:
                self.servers.append(group.server)
                self.idle += group.clients
            else:
                for actor in (group.server, *group.clients):
                    ray.kill(actor.handle)
            self.changed.notify_all()

    def _server(self, shape: ActorShape, node: str, gpus: tuple[str, ...]) -> PlacedActor:
        with self.changed:
            self._forget_other_sessions()
            for server in self.servers if shape == self.shape else ():
                if (server.node, server.gpus) == (node, gpus):
                    self.servers.remove(server)
                    return server
        # It mostly waits, so it reserves no core.
        actor = ray.remote(num_cpus=0, label_selector={"ray.io/node-id": node})(ParameterServer)
        return PlacedActor(actor.remote(shape.threads, gpus), node, gpus)

    def _clients(self, request: Request) -> list[PlacedActor]:
        with self.changed:
            self._forget_other_sessions()
            self.requests.append(request)
            try:
                while True:
                    first = request is self.requests[0]
                    if first and (clients := self._take(request)):
                        self.in_use += 1
                        return clients
                    self.changed.wait(0.02 if first else 0.5)
                    _check_stop(request.allotment.stop)
            finally:
                self.requests.remove(request)
                # An actor that nobody waits for would take the next resources that come free.
                while self.starting and self._lacking() < 0:
                    ray.kill(self.starting.popitem()[1])
                self.changed.notify_all()

    def _lacking(self) -> int:
        wanted = sum(one.allotment.actors for one in self.requests if one.shape == self.shape)
        return wanted - len(self.idle) - len(self.starting)

    def _take(self, request: Request) -> list[PlacedActor] | None:
        self._start_what_lacks(request)
        count, now = request.allotment.actors, time.monotonic()
        if len(self.idle) >= count:
            self._drop_lost_nodes()
        if len(self.idle) < count:
            self._tell_of_waiting(request)
            return None
        by_node = defaultdict(list)
        for actor in sorted(self.idle, key=lambda one: one.gpus):
            by_node[actor.node].append(actor)
        whole = [own for own in by_node.values() if len(own) >= count]
        request.could_start_at = request.could_start_at or now
        if not whole and self.starting and now < request.could_start_at + SAME_NODE_SECONDS:
            return None
        nodes = [min(whole, key=len)] if whole else sorted(by_node.values(), key=len, reverse=True)
        clients = [actor for own in nodes for actor in own][:count]
        self.idle = [actor for actor in self.idle if not any(actor is one for one in clients)]
        return clients

    def _start_what_lacks(self, request: Request) -> None:
        shape = request.shape
        if shape != self.shape:
            for handle in (*self.starting.values(), *(a.handle for a in self.idle + self.servers)):
                ray.kill(handle)
            self.shape, self.starting, self.idle, self.servers = shape, {}, [], []
        for _ in range(self._lacking()):
            actor = _new_client(shape, spread=request.allotment.count == 1)
            self.starting[actor.describe.options(max_task_retries=3).remote()] = actor
        calls = [*self.starting]
        for call in ray.wait(calls, num_returns=len(calls), timeout=0)[0] if calls else ():
            handle, described = self.starting.pop(call), ray.get(call)
            self.idle.append(PlacedActor(handle, described["node"], tuple(described["gpus"])))

    def _drop_lost_nodes(self) -> None:
        alive = live_nodes()
        for actor in self.idle + self.servers:
            if actor.node not in alive:
                ray.kill(actor.handle)
        self.idle = [actor for actor in self.idle if actor.node in alive]
        self.servers = [actor for actor in self.servers if actor.node in alive]

    def _tell_of_waiting(self, request: Request) -> None:
        if self.in_use:
            # It is only waiting for its turn.
            request.began, request.notices = time.monotonic(), 0
        elif (waited := time.monotonic() - request.began) > (request.notices + 1) * NOTICE_SECONDS:
            request.notices, grows = request.notices + 1, available().grows
            shape, free = request.shape, ray.available_resources()
            wanted = (
                f"{request.allotment.actors - len(self.idle)} actor(s) with {shape.threads} "
                f"core(s) and {shape.gpu_reserved:g} GPU each; {free.get('CPU', 0):g} core(s) and "
                f"{free.get('GPU', 0):g} GPU(s) are free"
            )
            if waited > START_SECONDS and not grows:
                raise RunError(f"waited {waited:.0f} s in vain for {wanted}.")
            helper = "the autoscaler" if grows else "Ray"
            print(f"waiting for {helper} to start {wanted}", file=sys.stderr)

    def _forget_other_sessions(self) -> None:
        context = ray.get_runtime_context()
        if (session := (context.get_job_id(), context.get_node_id())) != self.session:
            self.session, self.starting, self.idle, self.servers = session, {}, [], []


def _new_client(shape: ActorShape, spread: bool) -> Any:
    actor = ray.remote(
        num_cpus=shape.threads,
        num_gpus=shape.gpu_reserved,
        max_restarts=-1,
        scheduling_strategy="SPREAD" if spread else "DEFAULT",
    )
    return actor(ClientActor).remote(shape.threads, shape.device, shape.gpu_share)


def _check_stop(stop: threading.Event | None) -> None:
    if stop and stop.is_set():
        raise KeyboardInterrupt


WARM_ACTORS = WarmActors()
