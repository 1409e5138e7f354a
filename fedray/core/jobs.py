"""What passes between the server and the workers: jobs, and their results."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, NamedTuple, Protocol, TypeVar

from torch import Tensor

from fedray.core.arrays import State
from fedray.core.devices import host_state, on_device


class Job(NamedTuple):
    """One dispatch to one client. With its model version, it determines the upload.

    Jobs sort by time of arrival, and then by order of dispatch.
    """

    arrives_at: float
    """In virtual seconds."""
    serial: int
    """Its number in the order of dispatch, which is its update's `id` in the log."""
    client: int
    """The client's number."""
    number: int
    """How many jobs the client had before."""
    dispatched_round: int
    """The round that was open at its dispatch."""
    dispatched_at: float = 0.0
    """In virtual seconds."""
    entry: int | None = None
    """For an attacked job, the index of its entry in the attacker group's schedule."""
    progress: float = 0.0
    """The progress of that entry's ramp, from 0 to 1."""
    lost: Literal["dropped", "late"] | None = None
    """Why it brings no update, if it brings none."""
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
    values: Tensor
    """All parts of the payload in one float32 vector."""
    loss: float
    state: State | None = None
    report: State | None = None
    attack: str | None = None
    """The attacks that acted on it, joined by +."""
    fell_back: bool = False
    """Whether an informed attack had too few updates to work from, and did nothing."""

    def move_state_to_host(self) -> None:
        """What an attack keeps stays exactly as it is, and an algorithm's tensors stay tensors."""
        if self.state:
            moves: State = {
                "attacks": lambda part: part,
                "algorithm": partial(on_device, device="cpu"),
            }
            self.state = {key: moves.get(key, host_state)(one) for key, one in self.state.items()}


class EvaluationJob(NamedTuple):
    """One part of the evaluation of a version."""

    version: int
    serial: int
    """Its place in that evaluation."""
    part: int
    """A chunk of the held-out rows, or a client whose own model is scored."""
    rows: int
    state: State | None = None


class Measurement(NamedTuple):
    job: EvaluationJob
    found: Any
    """On the host. Only the exchange that made the job reads it."""


AnyJob = TypeVar("AnyJob", Job, EvaluationJob)
Versions = Mapping[int, Tensor]


def grouped(jobs: Sequence[AnyJob], key: Callable[[AnyJob], object]) -> list[list[AnyJob]]:
    groups = defaultdict(list)
    for job in jobs:
        groups[key(job)].append(job)
    return list(groups.values())


class ExchangeClient(Protocol):
    """The workers' half of an exchange. It keeps nothing from one call to the next."""

    def work(
        self, jobs: Sequence[Job], versions: Versions, out: Tensor | None = None
    ) -> list[Upload]:
        """Return the uploads in any order. It may use the rows of `out` for them, in that order."""
        ...

    def evaluate(self, jobs: Sequence[EvaluationJob], versions: Versions) -> list[Measurement]: ...


ClientBuilder = Callable[[str], ExchangeClient]
"""Builds the workers' half, given a device's name."""


class WorkerStatus(NamedTuple):
    """Counts are those since the previous status."""

    actors: int
    lost_actors: int = 0
    gpu_bytes: int = 0
    busy_seconds: float = 0.0


@dataclass
class Backlog:
    """Jobs that no worker has taken yet, each list in order of need."""

    training: list[Job]
    evaluation: list[EvaluationJob]
    urgent_training: int
    """So many come first because the open round needs them."""
    urgent_evaluation: int
    """So many come next because they are overdue."""


class Workers(Protocol):
    """Runs jobs, on Ray actors or in this process."""

    overlaps: bool
    """Whether jobs go on while the server does something else."""
    width: int
    """How many jobs it takes to keep it busy."""

    def load(self, build: ClientBuilder, largest_message: int) -> None:
        """`largest_message` is about the bytes of one job's download or upload."""
        ...

    def exchange(
        self, backlog: Backlog, versions: Versions, wait: bool
    ) -> tuple[Sequence[Job | EvaluationJob], Sequence[Upload | Measurement]]:
        """Take jobs as far as there is room. Returns those, and the results that are ready.

        With `wait` it returns once there is a result. `versions` has all that any job needs.
        """
        ...

    def release(self, job: Job) -> None:
        """The values of that job's upload have been copied, and their memory may be reused."""
        ...

    def status(self) -> WorkerStatus: ...
