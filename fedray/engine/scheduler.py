"""The virtual clock: jobs are dispatched, computed ahead, and arrive in order of virtual time."""

import heapq
from collections import Counter
from collections.abc import Mapping
from math import isfinite

import numpy as np

from fedray.config.population import NONE
from fedray.config.setup import Setup
from fedray.core.arrays import Array, State
from fedray.core.errors import RunError
from fedray.core.jobs import Job, Upload, Workers
from fedray.core.phases import Phases
from fedray.core.state import copy_state
from fedray.core.streams import stream
from fedray.engine.attack_scheduler import AttackScheduler
from fedray.engine.model_store import ModelStore
from fedray.engine.sampling import ClientSampler
from fedray.engine.update_buffer import UpdateBuffer

COMPUTE_AHEAD_BYTES = 2**29
TIME_DIGITS = 9
MOST_LOST_JOBS = 1000
"""For each replacement that a synchronous round waits for."""


class Scheduler:
    def __init__(self, setup: Setup, workers: Workers, result_bytes: int, phases: Phases) -> None:
        self.setup, self.workers, self.phases = setup, workers, phases
        self.result_bytes = result_bytes
        self.sampler, self.attacks = ClientSampler(setup), AttackScheduler(setup)
        self.models = ModelStore()
        self.buffer = UpdateBuffer(setup.scenario.protocol.updates_a_round, setup.plan.payload.size)
        self.now, self.serial = 0.0, 0
        self.job_counts: Array = np.zeros(len(setup.population), dtype=np.int64)
        self.pending: list[Job] = []
        """A heap."""
        self.computed: dict[int, Upload] = {}
        """The uploads that have yet to arrive, by their jobs' serial numbers."""
        self.states: dict[int, State] = {}
        self.feedback: dict[int, State] = {}
        self.events: Counter[str] = Counter()
        """Downloads and lost jobs of the open round."""

    def open_round(self, round_: int, version: Array, metrics: Mapping[str, float]) -> None:
        self.round, self.events = round_, Counter()
        self.models.publish(round_ - 1, version)
        self.attacks.open_round(round_, metrics)
        self.sampler.open_round(round_, self.attacks.quotas(round_, self.now))

    def close_round(self, feedback: Mapping[int, State]) -> None:
        for client, message in feedback.items():
            self.feedback[client] = self.feedback.get(client, {}) | message
        for upload in self.arrived:
            self.models.release(upload.job.version)
        self.buffer.clear()

    @property
    def in_flight(self) -> int:
        return len(self.pending)

    @property
    def arrived(self) -> list[Upload]:
        return self.buffer.uploads

    def poisson_count(self, expected: int) -> int:
        return self.sampler.poisson_count(expected)

    def top_up(self, count: int, deadline: float | None = None) -> None:
        """Dispatch until `count` jobs are in flight."""
        for _ in range(count - self.in_flight):
            job = self._dispatch(self.sampler.draw(), deadline)
            heapq.heappush(self.pending, job)
            self.sampler.busy[job.client] = True
            self.events["downloads"] += 1
            if not job.lost:
                self.models.acquire(job.version)

    def next_arrival(self) -> Job | None:
        """Advance to the end of the next job. A lost job brings nothing and leaves no state."""
        if not self.pending[0].lost and self.pending[0].serial not in self.computed:
            self._compute_ahead()
        job = heapq.heappop(self.pending)
        self.now, self.sampler.busy[job.client] = job.arrives_at, False
        if job.lost:
            self.events[job.lost] += 1
            return None
        upload = self.computed.pop(job.serial)
        if upload.state is not None:
            self.states[job.client] = copy_state(upload.state, "an attack's `view.state`")
        self.buffer.add(upload)
        self.workers.release(job)
        return job

    def ask_others(self, count: int, deadline: float | None) -> None:
        """Get `count` more uploads from clients who have not answered in this round, if any are
        left. A job that is lost goes to another client as soon as the server notices.
        """
        busy = self.sampler.busy
        busy[[upload.job.client for upload in self.arrived]] = True
        count = min(count, self.sampler.idle_count())
        wanted = len(self.arrived) + count
        for _ in range(MOST_LOST_JOBS * count):
            self.top_up(wanted - len(self.arrived), deadline)
            if not self.in_flight:
                break
            if job := self.next_arrival():
                busy[job.client] = True
        while self.in_flight:
            self.next_arrival()
        busy[:] = False

    def _dispatch(self, client: int, deadline: float | None) -> Job:
        setup, now, number = self.setup, self.now, int(self.job_counts[client])
        self.job_counts[client] += 1
        self.serial += 1
        entry, progress = None, 0.0
        if (group := int(setup.population.attacker_group[client])) != NONE:
            entry = self.attacks.entry_for(group, client, number, self.round, now)

        latency, usual = setup.latency_of(client, attacked=entry is not None)
        rng = stream(setup.scenario.seed, "fate", client, number)
        dropped = rng.random() < setup.scenario.clients.drop_rate
        seconds = latency.vary(usual, rng)
        arrives_at = now + seconds
        if entry is not None:
            scheduled = setup.entry_of(client, entry)
            progress = scheduled.progress(self.round, now, setup.scenario.rounds)
            for attack in scheduled.attacks_at(progress):
                if attack.overrides("delay"):
                    seconds = _checked_delay(attack.kind, attack.delay(now, seconds))
                    # Rounded, so that attackers who aim at one moment all hit it.
                    arrives_at = max(now, round(now + seconds, TIME_DIGITS))

        identity = self.serial, client, number, self.round, now, entry, progress
        if dropped:
            # With no deadline, the server notices when the answer would have come.
            return Job(now + (deadline or seconds), *identity, "dropped")
        if deadline is not None and seconds > deadline:
            return Job(now + deadline, *identity, "late")
        own = int(setup.population.sizes[client]), self.states.get(client)
        return Job(arrives_at, *identity, None, *own, self.feedback.get(client))

    def _compute_ahead(self) -> None:
        """A job's upload does not depend on when it is computed, so all are computed together."""
        waiting = [job for job in self.pending if not job.lost and job.serial not in self.computed]
        room = max(self.workers.width, COMPUTE_AHEAD_BYTES // self.result_bytes)
        jobs = sorted(waiting)[: max(1, room - len(self.computed))]
        with self.phases("clients"):
            uploads = self.workers.work(jobs, self.models.versions)
        self.computed.update((upload.job.serial, upload) for upload in uploads)

    def snapshot(self) -> State:
        """Pending jobs are stored without their uploads, which a resumed run computes again."""
        return {
            "now": self.now,
            "pending": list(map(tuple, self.pending)),
            "serial": self.serial,
            "attacks": self.attacks.snapshot(),
            "job_counts": self.job_counts.copy(),
            "models": self.models.snapshot(),
            "states": self.states,
            "feedback": self.feedback,
        }

    def restore(self, state: State) -> None:
        self.now, self.serial, self.job_counts = state["now"], state["serial"], state["job_counts"]
        self.pending = list(map(Job._make, state["pending"]))
        self.states, self.feedback = state["states"], state["feedback"]
        self.sampler.busy[[job.client for job in self.pending]] = True
        self.attacks.restore(state["attacks"])
        self.models.restore(state["models"])


def _checked_delay(attack: str, seconds: float) -> float:
    if not isfinite(seconds):
        raise RunError(f"the attack {attack} gave a delay of {seconds}.")
    return max(0.0, float(seconds))
