"""A parameter server with its client actors, kept warm from one run to the next."""

from dataclasses import dataclass
from typing import Any

import ray

from fedray.actors.client import ClientActor
from fedray.actors.server import ParameterServer
from fedray.core.errors import RunError

START_SECONDS = 180
RETRIES = 3


@dataclass(frozen=True)
class Shape:
    actors: int
    gpus_per_actor: float
    threads: int


class Team:
    def __init__(self, shape: Shape) -> None:
        self.shape = shape
        self.job = ray.get_runtime_context().get_job_id(), ray.get_runtime_context().get_node_id()
        # The server mostly waits while the clients work, so it reserves no core.
        self.server: Any = ray.remote(num_cpus=0)(ParameterServer).remote(shape.threads)
        client = ray.remote(
            num_cpus=shape.threads,
            num_gpus=shape.gpus_per_actor,
            max_restarts=-1,
            max_task_retries=RETRIES,
        )(ClientActor)
        self.clients: list[Any] = [client.remote(shape.threads) for _ in range(shape.actors)]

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

    def usable(self) -> bool:
        context = ray.get_runtime_context()
        if self.job != (context.get_job_id(), context.get_node_id()):
            return False
        try:
            self.describe()
        except ray.exceptions.RayError:
            self.dismiss()
            return False
        return True

    def dismiss(self) -> None:
        for actor in (self.server, *self.clients):
            ray.kill(actor)


_idle: list[Team] = []


def hire(shape: Shape, count: int = 1) -> list[Team]:
    """Idle teams of that shape are reused. The others are let go, to free their cores."""
    teams: list[Team] = []
    while _idle:
        team = _idle.pop()
        if not team.usable():
            continue
        if team.shape == shape and len(teams) < count:
            teams.append(team)
        else:
            team.dismiss()
    return teams + [Team(shape) for _ in range(count - len(teams))]


def release(team: Team) -> None:
    _idle.append(team)
