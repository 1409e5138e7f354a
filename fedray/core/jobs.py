"""The two records that pass between the server and the clients: a job, and its upload."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, Protocol

from fedray.core.arrays import Array, State


class Job(NamedTuple):
    """One dispatch to one client. With its model version, it determines the upload.

    Jobs sort by time of arrival, and then by order of dispatch.
    """

    arrives_at: float
    serial: int
    client: int
    number: int | None
    """How many jobs the client had before. None asks it to evaluate its own model."""
    dispatched_round: int
    dispatched_at: float = 0.0
    entry: int | None = None
    """For an attacked job, the index of its entry in the attacker group's schedule."""
    progress: float = 0.0
    """The progress of that entry's ramp, from 0 to 1."""
    lost: Literal["dropped", "late"] | None = None
    rows: int = 1
    """How many rows the client holds, for balancing the actors' load."""
    state: State | None = None
    """What the client kept from its previous job."""
    feedback: State | None = None
    """The defense's feedback to the client at the time of dispatch."""

    @property
    def version(self) -> int:
        """The model that it downloads. Version n is the model after round n."""
        return self.dispatched_round - 1


@dataclass(slots=True)
class Upload:
    job: Job
    values: Array
    """All parts of the payload in one float32 vector."""
    loss: float
    state: State | None = None
    report: State | None = None
    attack: str | None = None
    """The attacks that acted on it, joined by +."""
    fell_back: bool = False
    """Whether an informed attack had too few updates to work from, and did nothing."""


def grouped(jobs: Sequence[Job], key: Callable[[Job], object]) -> list[list[Job]]:
    groups = defaultdict(list)
    for job in jobs:
        groups[key(job)].append(job)
    return list(groups.values())


class ExchangeClient(Protocol):
    """The client half of an exchange. It keeps nothing from one call to the next."""

    def work(
        self, jobs: Sequence[Job], versions: Mapping[int, Array], out: Array | None = None
    ) -> list[Upload]:
        """Return the uploads in any order. They may be views of `out`, which has a row a job."""
        ...


ClientBuilder = Callable[[str], ExchangeClient]
"""Builds the client half, given a device's name."""


class WorkerStatus(NamedTuple):
    actors: int
    lost_actors: int = 0
    """How many actors were lost since the previous status."""
    gpu_bytes: int = 0


class Workers(Protocol):
    """Runs the client halves, on Ray actors or in this process."""

    width: int
    """How many jobs it can run in parallel."""

    def load(self, build: ClientBuilder, largest_message: int) -> None:
        """`largest_message` is about the bytes of one job's download or upload."""
        ...

    def work(self, jobs: Sequence[Job], versions: Mapping[int, Array]) -> list[Upload]:
        """Return the uploads in any order. `versions` has all models that pending jobs need."""
        ...

    def release(self, job: Job) -> None:
        """The values of that job's upload have been copied, and their memory may be reused."""
        ...

    def status(self) -> WorkerStatus: ...
