"""The clients as the server sees them: jobs go out, and come back in virtual-time order."""

from collections import Counter
from collections.abc import Mapping

from fedray.core.arrays import Array, State
from fedray.core.phases import Phases
from fedray.core.state import copy_state
from fedray.engine.clock import Clock
from fedray.engine.sampling import Dispatcher
from fedray.core.jobs import Arrival, Job, Order, Result, Workers
from fedray.config.setup import Setup
from fedray.engine.update_buffer import UpdateBuffer

COMPUTE_AHEAD_BYTES = 2**29
MOST_LOST_JOBS = 1000
"""For each replacement that a synchronous round waits for."""


class Scheduler:
    def __init__(self, setup: Setup, workers: Workers, result_bytes: int, phases: Phases) -> None:
        self.phases = phases
        self.workers, self.result_bytes = workers, result_bytes
        self.clock = Clock()
        self.dispatcher = Dispatcher(setup)
        self.versions: dict[int, Array] = {}
        self.states: dict[int, State] = {}
        self.computed: dict[int, Result] = {}
        self.update_buffer = UpdateBuffer(setup.scenario.protocol.updates_a_round, setup.outline.upload_size)
        self.feedback: dict[int, State] = {}
        self.delivered: dict[int, State] = {}
        """As of each client's dispatch, so that no job depends on when it is computed."""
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
            job = self.dispatcher.dispatch(self.clock.now, deadline)
            self.clock.schedule(job)
            self.events["downloads"] += 1
            if job.client in self.feedback:
                self.delivered[job.client] = self.feedback[job.client]

    def replacements(self, count: int, deadline: float | None, answered: set[int]) -> list[Arrival]:
        """Ask clients outside `answered` until `count` more updates have come, or none is left.

        A job that is lost is given to another client as soon as the server notices.
        """
        arrivals: list[Arrival] = []
        busy = self.dispatcher.busy
        busy[list(answered)] = True
        count = min(count, self.dispatcher.idle_count())
        for _ in range(MOST_LOST_JOBS * count):
            self.top_up(count - len(arrivals), deadline)
            if not self.in_flight:
                break
            if arrival := self.next_arrival():
                arrivals.append(arrival)
                busy[arrival.job.client] = True
        arrivals += filter(None, [self.next_arrival() for _ in range(self.in_flight)])
        busy[:] = False
        return arrivals

    def poisson_count(self, expected: int) -> int:
        return self.dispatcher.poisson_count(expected)

    def tell(self, feedback: Mapping[int, State]) -> None:
        for client, message in feedback.items():
            self.feedback[client] = self.feedback.get(client, {}) | message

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
            self.states[job.client] = copy_state(result.state, "an attack's `view.state`")
        return Arrival(job, self.update_buffer.put(result.upload), result.loss, result.report)

    def _compute_ahead(self) -> None:
        """Jobs are pure, so all that wait can be computed now, in one batch."""
        waiting = [
            job for job in self.clock.pending if not job.lost and job.serial not in self.computed
        ]
        room = max(self.workers.width, COMPUTE_AHEAD_BYTES // self.result_bytes)
        jobs = sorted(waiting)[: max(1, room - len(self.computed))]
        sizes = self.dispatcher.setup.population.sizes[[job.client for job in jobs]].tolist()
        orders = [
            Order(
                job.client,
                job.number,
                job.version,
                job.entry,
                self.states.get(job.client),
                job.progress,
                self.delivered.get(job.client),
                rows,
            )
            for job, rows in zip(jobs, sizes, strict=True)
        ]
        with self.phases("clients"):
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
            "plot": self.dispatcher.attack_scheduler.snapshot(),
            "job_counts": self.dispatcher.job_counts.copy(),
            "versions": self._needed_versions(),
            "states": self.states,
            "feedback": self.feedback,
            "delivered": self.delivered,
        }

    def restore(self, state: State) -> None:
        self.clock = Clock(state["now"], [Job(*fields) for fields in state["pending"]])
        self.dispatcher.serial = state["serial"]
        self.dispatcher.attack_scheduler.restore(state["plot"])
        self.dispatcher.job_counts = state["job_counts"]
        self.dispatcher.busy[[job.client for job in self.clock.pending]] = True
        self.versions, self.states = state["versions"], state["states"]
        self.feedback, self.delivered = state["feedback"], state["delivered"]
