"""The clients as the server sees them: jobs go out, and come back in virtual-time order."""

from collections import Counter
from collections.abc import Mapping

from fedray.core.arrays import Array, State
from fedray.engine.clock import Clock
from fedray.engine.dispatch import Dispatcher
from fedray.engine.jobs import Arrival, Job, Order, Result, Workers
from fedray.engine.setup import Setup

COMPUTE_AHEAD_BYTES = 2**29


class Fleet:
    def __init__(self, setup: Setup, workers: Workers, result_bytes: int) -> None:
        self.workers, self.result_bytes = workers, result_bytes
        self.clock = Clock()
        self.dispatcher = Dispatcher(setup)
        self.versions: dict[int, Array] = {}
        self.states: dict[int, State] = {}
        self.computed: dict[int, Result] = {}
        self.events: Counter[str] = Counter()
        """Downloads and lost jobs of the open round."""

    def open_round(self, round_: int, version: Array, metrics: Mapping[str, float]) -> None:
        self.dispatcher.open_round(round_, self.clock.now, metrics)
        self.versions = self._needed_versions() | {round_ - 1: version}
        self.events = Counter()

    @property
    def now(self) -> float:
        return self.clock.now

    @property
    def in_flight(self) -> int:
        return len(self.clock.pending)

    def top_up(self, count: int, deadline: float | None = None) -> None:
        """Dispatch until `count` jobs are in flight."""
        for _ in range(count - self.in_flight):
            self.clock.schedule(self.dispatcher.dispatch(self.clock.now, deadline))
            self.events["downloads"] += 1

    def next_arrival(self) -> Arrival | None:
        """Advance to the next job's end. A lost job brings nothing and leaves no state."""
        due = self.clock.pending[0]
        if not due.lost and due.serial not in self.computed:
            self._compute_ahead()
        job = self.clock.advance()
        self.dispatcher.busy[job.client] = False
        if job.lost:
            self.events[job.lost] += 1
            return None
        result = self.computed.pop(job.serial)
        if result.state is not None:
            self.states[job.client] = result.state
        return Arrival(job, result.upload, result.loss)

    def _compute_ahead(self) -> None:
        """Jobs are pure, so all that wait can be computed now, in one batch."""
        waiting = [
            job for job in self.clock.pending if not job.lost and job.serial not in self.computed
        ]
        room = COMPUTE_AHEAD_BYTES // self.result_bytes
        jobs = sorted(waiting)[: max(1, room - len(self.computed))]
        orders = [
            Order(
                job.client,
                job.number,
                job.version,
                job.entry,
                self.states.get(job.client),
                job.progress,
            )
            for job in jobs
        ]
        results = self.workers.work(orders, self.versions)
        self.computed.update(zip((job.serial for job in jobs), results, strict=True))

    def _needed_versions(self) -> dict[int, Array]:
        needed = {job.dispatched_round - 1 for job in self.clock.pending if not job.lost}
        return {version: self.versions[version] for version in sorted(needed)}

    def snapshot(self) -> State:
        """Pending jobs are stored as descriptions; a resumed run computes them again."""
        return {
            "now": self.clock.now,
            "pending": [list(job) for job in self.clock.pending],
            "serial": self.dispatcher.serial,
            "plot": self.dispatcher.plot.snapshot(),
            "job_counts": self.dispatcher.job_counts.copy(),
            "versions": {str(number): flat for number, flat in self._needed_versions().items()},
            "states": {str(client): state for client, state in self.states.items()},
        }

    def restore(self, state: State) -> None:
        self.clock = Clock(state["now"], [Job(*fields) for fields in state["pending"]])
        self.dispatcher.serial = state["serial"]
        self.dispatcher.plot.restore(state["plot"])
        self.dispatcher.job_counts = state["job_counts"]
        self.dispatcher.busy[[job.client for job in self.clock.pending]] = True
        self.versions = {int(number): flat for number, flat in state["versions"].items()}
        self.states = {int(client): kept for client, kept in state["states"].items()}
