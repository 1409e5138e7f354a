"""Protocols: who is sent work, when a round ends, and what staleness costs."""

from typing import Annotated, ClassVar, Literal, Protocol

from pydantic import Field

from fedray.core.errors import InputError
from fedray.core.kinds import Family, Kind
from fedray.core.settings import Count, NonNegative, Positive, Whole
from fedray.engine.jobs import Arrival

PROTOCOLS = Family("protocols", "protocol", default="sync")


class Traffic(Protocol):
    """What a protocol can do with the clients."""

    @property
    def in_flight(self) -> int: ...

    def top_up(self, count: int, deadline: float | None = None) -> None: ...

    def next_arrival(self) -> Arrival | None: ...


class FederatedProtocol(Kind):
    family: ClassVar[Family] = PROTOCOLS
    synchronous: ClassVar[bool] = False
    mixes_models: ClassVar[bool] = False
    """Whether a row is the client's model minus the current one, rather than its own delta."""

    def fit(self, clients: int) -> None:
        """Fill in the defaults that depend on the number of clients."""
        raise NotImplementedError

    @property
    def at_once(self) -> int:
        raise NotImplementedError

    @property
    def updates_a_round(self) -> int:
        raise NotImplementedError

    def collect(self, traffic: Traffic) -> list[Arrival]:
        """Run the clock until a round ends."""
        raise NotImplementedError

    def damping(self, staleness: int) -> float:
        return 1.0


AnyProtocol = Annotated[FederatedProtocol, PROTOCOLS]


def _at_most(clients: int, wanted: int | None, default: int, key: str) -> int:
    if wanted is not None and wanted > clients:
        raise InputError(f"{wanted} is more than the {clients} clients that exist.", (key,))
    return wanted or min(default, clients)


class Sync(FederatedProtocol):
    """FedAvg: each round samples clients and waits for all of them.

    McMahan et al., "Communication-Efficient Learning of Deep Networks from Decentralized Data".
    """

    kind: str = "sync"
    synchronous: ClassVar[bool] = True
    per_round: Count | None = None
    """By default 10, or all clients if there are fewer."""
    deadline: Positive | None = None
    """Virtual seconds after which the round closes without those who are late."""

    def fit(self, clients: int) -> None:
        self.per_round = _at_most(clients, self.per_round, 10, "per_round")

    @property
    def at_once(self) -> int:
        return self.per_round or 0

    @property
    def updates_a_round(self) -> int:
        return self.at_once

    def collect(self, traffic: Traffic) -> list[Arrival]:
        traffic.top_up(self.at_once, self.deadline)
        arrivals = [traffic.next_arrival() for _ in range(traffic.in_flight)]
        return [arrival for arrival in arrivals if arrival]


class Asynchronous(FederatedProtocol):
    concurrency: Count | None = None
    """Clients at work at any time; by default 20, or all if there are fewer."""
    staleness: Literal["constant", "polynomial", "hinge"] = "polynomial"
    """s(t) for an update t rounds stale: 1, (1 + t)^-exponent, or 1 / (1 + slope x (t - grace))
    beyond `grace`."""
    exponent: NonNegative = 0.5
    slope: NonNegative = 10.0
    grace: Whole = 4

    def fit(self, clients: int) -> None:
        self.concurrency = _at_most(clients, self.concurrency, 20, "concurrency")

    @property
    def at_once(self) -> int:
        return self.concurrency or 0

    def collect(self, traffic: Traffic) -> list[Arrival]:
        buffer: list[Arrival] = []
        while len(buffer) < self.updates_a_round:
            traffic.top_up(self.at_once)
            if arrival := traffic.next_arrival():
                buffer.append(arrival)
        return buffer

    def damping(self, staleness: int) -> float:
        if self.staleness == "polynomial":
            return float((1 + staleness) ** -self.exponent)
        if self.staleness == "hinge":
            return 1 / (1 + self.slope * max(0, staleness - self.grace))
        return 1.0


class FedBuff(Asynchronous):
    """A round ends when `buffer` updates have come: w += the mean of s(t) x u.

    Nguyen et al., "Federated Learning with Buffered Asynchronous Aggregation".
    """

    kind: str = "fedbuff"
    buffer: Count = 10

    @property
    def updates_a_round(self) -> int:
        return self.buffer


class FedAsync(Asynchronous):
    """Each arrival is a round: w = (1 - a) w + a x the client's model, with a = alpha x s(t).

    Xie et al., "Asynchronous Federated Optimization".
    """

    kind: str = "fedasync"
    mixes_models: ClassVar[bool] = True
    alpha: Annotated[float, Field(gt=0, le=1)] = 0.9

    @property
    def updates_a_round(self) -> int:
        return 1

    def damping(self, staleness: int) -> float:
        return self.alpha * super().damping(staleness)
