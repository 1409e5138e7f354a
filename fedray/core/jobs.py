"""The records that pass between the server and the clients."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, Protocol

from fedray.core.arrays import Array, State


class Job(NamedTuple):
    """The server's record of a dispatch. Jobs sort by arrival, then by order of dispatch."""

    arrives_at: float
    serial: int
    client: int
    number: int
    """How many jobs the client had before this one."""
    dispatched_round: int
    dispatched_at: float
    entry: int | None
    """For an attacked job, its line in the schedule of the client's group."""
    progress: float
    """How far that line's ramp had come."""
    lost: Literal["dropped", "late"] | None

    @property
    def version(self) -> int:
        """Versions are numbered by the rounds that made them."""
        return self.dispatched_round - 1


class Order(NamedTuple):
    """All that a job's result depends on, with the version that it names."""

    client: int
    number: int | None
    """None asks for an evaluation of the client's own model."""
    version: int
    entry: int | None
    state: State | None
    progress: float = 0.0
    feedback: State | None = None
    rows: int = 1
    """How many the client holds, for sharing out the work."""


@dataclass(slots=True)
class Result:
    upload: Array
    loss: float
    state: State | None = None
    report: State | None = None


@dataclass(slots=True)
class Arrival:
    job: Job
    upload: Array
    loss: float
    report: State | None


def in_groups(
    orders: Sequence[Order],
    key: Callable[[Order], object],
    work: Callable[[list[Order]], list[Result]],
) -> list[Result]:
    """Work on the orders with equal keys together, and answer in the order given."""
    groups = defaultdict(list)
    for place, order in enumerate(orders):
        groups[key(order)].append(place)
    if len(groups) == 1:
        return work(list(orders))
    results: dict[int, Result] = {}
    for places in groups.values():
        results.update(zip(places, work([orders[place] for place in places]), strict=True))
    return [results[place] for place in range(len(orders))]


class ExchangeClient(Protocol):
    """The client half of an exchange. It keeps nothing from one call to the next."""

    def work(
        self, orders: Sequence[Order], versions: Mapping[int, Array], out: Array | None = None
    ) -> list[Result]:
        """It may write the uploads into the rows of `out`: all of them, or none."""
        ...


ClientBuilder = Callable[[str], ExchangeClient]
"""From a device's name."""


class Workers(Protocol):
    """Wherever the client halves run."""

    width: int
    """How many work side by side."""

    def load(self, build: ClientBuilder, largest_message: int) -> None:
        """`largest_message` is about the bytes of one job's download or result."""
        ...

    def work(self, orders: Sequence[Order], versions: Mapping[int, Array]) -> list[Result]:
        """`versions` holds every version that is still needed, by these orders or later ones.

        An upload is valid for as long as that very array is held; a view of it is not enough.
        """
        ...
