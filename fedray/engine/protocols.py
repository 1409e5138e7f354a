"""Protocols: who is sent work, when a round ends, and what staleness costs."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Annotated, ClassVar, Literal, Protocol

import numpy as np
from pydantic import Field

from fedray.core.arrays import Array, State
from fedray.core.errors import InputError
from fedray.core.kinds import Family, Kind
from fedray.core.settings import Count, NonNegative, Positive, Whole
from fedray.core.jobs import Arrival

PROTOCOLS = Family("protocols", "protocol", default="sync")
PATIENCE = 100
LONGEST_ROUND = 10
"""In arrivals for each slot, when an asynchronous round waits for replacements."""


class Traffic(Protocol):
    """What a protocol can do with the clients."""

    @property
    def now(self) -> float: ...

    @property
    def in_flight(self) -> int: ...

    def top_up(self, count: int, deadline: float | None = None) -> None: ...

    def next_arrival(self) -> Arrival | None: ...

    def poisson_count(self, expected: int) -> int: ...

    def replacements(
        self, count: int, deadline: float | None, answered: set[int]
    ) -> list[Arrival]: ...


class FederatedProtocol(Kind):
    family: ClassVar[Family] = PROTOCOLS
    synchronous: ClassVar[bool] = False
    mixes_models: ClassVar[bool] = False
    """Whether a row is the client's model minus the current one, rather than its own delta."""
    pools_updates: ClassVar[bool] = False

    def fit(self, clients: int) -> None:
        """Fill in the defaults that depend on the number of clients."""
        raise NotImplementedError

    @property
    def at_once(self) -> int:
        raise NotImplementedError

    @property
    def updates_a_round(self) -> int:
        raise NotImplementedError

    @property
    def divisor(self) -> int | None:
        """What a plain mean of equal weights divides by, where that is fixed."""
        return None

    def collect(self, traffic: Traffic, state: State, one_slot_each: bool) -> list[Arrival]:
        """Run the clock until a round ends. `state` is the protocol's own, and checkpointed."""
        raise NotImplementedError

    def collect_more(
        self, traffic: Traffic, count: int, arrived: Sequence[Arrival]
    ) -> list[Arrival]:
        """Keep the round open for up to `count` more updates, as a rule has too few."""
        raise NotImplementedError

    def on_time(self, seconds: Array) -> Array:
        """Which of the jobs that take so long would count."""
        return np.ones(len(seconds), dtype=bool)

    def pools(self, clients: Sequence[int], state: State) -> list[int] | None:
        """The buffer that each client feeds, where there are several."""
        return None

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
    sampling: Literal["fixed", "poisson"] = "fixed"
    """With `poisson` each client comes by itself, with the chance per_round / clients. Weights
    are then equal, and a mean that follows no filter divides by `per_round`, whoever came."""
    deadline: Positive | None = None
    """Virtual seconds after which the server stops waiting for a job."""

    def fit(self, clients: int) -> None:
        self.per_round = _at_most(clients, self.per_round, 10, "per_round")

    @property
    def at_once(self) -> int:
        return self.per_round or 0

    @property
    def updates_a_round(self) -> int:
        return self.at_once

    @property
    def divisor(self) -> int | None:
        return self.at_once if self.sampling == "poisson" else None

    def collect(self, traffic: Traffic, state: State, one_slot_each: bool) -> list[Arrival]:
        count = traffic.poisson_count(self.at_once) if self.divisor else self.at_once
        traffic.top_up(count, self.deadline)
        arrivals = [traffic.next_arrival() for _ in range(traffic.in_flight)]
        return [arrival for arrival in arrivals if arrival]

    def collect_more(
        self, traffic: Traffic, count: int, arrived: Sequence[Arrival]
    ) -> list[Arrival]:
        return traffic.replacements(count, self.deadline, {one.job.client for one in arrived})

    def on_time(self, seconds: Array) -> Array:
        return seconds <= (self.deadline or np.inf)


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

    def collect(self, traffic: Traffic, state: State, one_slot_each: bool) -> list[Arrival]:
        arrivals, slots = [], set()
        for arrival in self.arrivals(traffic):
            arrivals.append(arrival)
            slots.add(arrival.job.client if one_slot_each else arrival.job.serial)
            if len(slots) == self.updates_a_round:
                break
        return arrivals

    def collect_more(
        self, traffic: Traffic, count: int, arrived: Sequence[Arrival]
    ) -> list[Arrival]:
        room = LONGEST_ROUND * max(self.at_once, self.updates_a_round) - len(arrived)
        return list(islice(self.arrivals(traffic), max(0, min(count, room))))

    def arrivals(self, traffic: Traffic) -> Iterator[Arrival]:
        """It ends, so that a client who answers in no time can't keep a round open for ever."""
        for _ in range(PATIENCE * max(self.at_once, self.updates_a_round)):
            arrival = None
            while arrival is None:
                traffic.top_up(self.at_once)
                arrival = traffic.next_arrival()
            yield arrival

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


class Basgd(Asynchronous):
    """Client i feeds buffer i mod B. Once no buffer is empty, the chain gets their B means, so a
    fast attacker spoils only its own. Give it a robust rule, with B > 2f.

    Yang and Li, "BASGD: Buffered Asynchronous SGD for Byzantine Learning".
    """

    kind: str = "basgd"
    pools_updates: ClassVar[bool] = True
    concurrency: Count | None = None
    """By default all clients."""
    staleness: Literal["constant", "polynomial", "hinge"] = "constant"
    buffers: Count | None = None
    """B; by default 10, or the number of clients if that is smaller."""
    timeout: Positive | None = None
    """Virtual seconds after which the clients who have answered are dealt over the buffers."""

    def fit(self, clients: int) -> None:
        self.concurrency = _at_most(clients, self.concurrency, clients, "concurrency")
        self.buffers = _at_most(clients, self.buffers, 10, "buffers")

    @property
    def updates_a_round(self) -> int:
        return self.buffers or 0

    def collect(self, traffic: Traffic, state: State, one_slot_each: bool) -> list[Arrival]:
        arrivals, fed, since = [], set(), traffic.now
        for arrival in self.arrivals(traffic):
            arrivals.append(arrival)
            fed.update(self.pools([arrival.job.client], state))
            if (
                len(fed) < self.updates_a_round
                and self.timeout
                and traffic.now - since > self.timeout
            ):
                active, since = sorted({arrival.job.client for arrival in arrivals}), traffic.now
                state.update(
                    {str(c): place % self.updates_a_round for place, c in enumerate(active)}
                )
                fed = set(self.pools(active, state))
            if len(fed) == self.updates_a_round:
                break
        return arrivals

    def pools(self, clients: Sequence[int], state: State) -> list[int]:
        return [state.get(str(client), client % self.updates_a_round) for client in clients]
