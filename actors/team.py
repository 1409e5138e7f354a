"""A parameter server with its client actors. Actors stay warm from one run to the next."""

import threading
from dataclasses import dataclass
from typing import Any, NamedTuple

import ray

from fedray.actors.client import ClientActor
from fedray.actors.server import ParameterServer
from fedray.core.errors import RunError

START_SECONDS = 180
RETRIES = 3


class Shape(NamedTuple):
    """What one client actor reserves."""

    gpus: float
    threads: int


@dataclass(frozen=True)
class Team:
    shape: Shape
    server: Any
    clients: list[Any]

    def describe(self) -> list[dict[str, Any]]:
        """Waits until every actor answers; the server comes first."""
        calls = [actor.describe.remote() for actor in (self.server, *self.clients)]
        try:
            return ray.get(calls, timeout=START_SECONDS)
        except ray.exceptions.GetTimeoutError as error:
            free = {name: ray.available_resources().get(name, 0) for name in ("CPU", "GPU")}
            raise RunError(
                f"the actors did not start within {START_SECONDS} s; Ray has {free} free."
            ) from error

    def dismiss(self) -> None:
        for actor in (self.server, *self.clients):
            ray.kill(actor)


class Bench:
    """The idle actors, all of one shape."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.session: tuple[str, str] | None = None
        self.shape: Shape | None = None
        self.servers: list[Any] = []
        self.clients: list[Any] = []

    def hire(self, shape: Shape, actors: int) -> Team:
        with self.lock:
            self._clear_unless(shape)
            server = self.servers.pop() if self.servers else _new_server(shape)
            clients = [
                self.clients.pop() if self.clients else _new_client(shape) for _ in range(actors)
            ]
        return Team(shape, server, clients)

    def release(self, team: Team) -> None:
        with self.lock:
            self._clear_unless(team.shape)
            self.servers.append(team.server)
            self.clients += team.clients

    def _clear_unless(self, shape: Shape) -> None:
        context = ray.get_runtime_context()
        session = context.get_job_id(), context.get_node_id()
        if (session, shape) == (self.session, self.shape):
            return
        if session == self.session:
            for actor in (*self.servers, *self.clients):
                ray.kill(actor)
        self.session, self.shape, self.servers, self.clients = session, shape, [], []


def _new_server(shape: Shape) -> Any:
    # It mostly waits while the clients work, so it reserves no core.
    return ray.remote(num_cpus=0)(ParameterServer).remote(shape.threads)


def _new_client(shape: Shape) -> Any:
    actor = ray.remote(
        num_cpus=shape.threads, num_gpus=shape.gpus, max_restarts=-1, max_task_retries=RETRIES
    )
    return actor(ClientActor).remote(shape.threads)


BENCH = Bench()
