"""Jobs between their dispatch and the moment when the server needs their results.

A result does not depend on when or where it is computed. So jobs go to the workers as early as
memory allows, in order of need, and the server waits as late as it can.
"""

import time
from collections.abc import Iterator, Sequence
from heapq import nsmallest

from torch import Tensor

from fedray.config.setup import Setup
from fedray.core.jobs import Backlog, EvaluationJob, Job, Measurement, Upload, Workers
from fedray.engine.model_store import ModelStore

COMPUTE_AHEAD_BYTES = 2**29
OVERDUE_ROUNDS = 3
"""An evaluation fills idle workers for so many rounds, and then goes before later training."""


class WorkQueue:
    def __init__(self, setup: Setup, workers: Workers, result_bytes: int) -> None:
        self.scenario, self.workers, self.models = setup.scenario, workers, ModelStore()
        self.fitting = max(setup.plan.stack, COMPUTE_AHEAD_BYTES // result_bytes)
        self.round = 0
        self.unsent: dict[int, Job] = {}
        self.taken = 0
        """Training jobs that the workers have taken, and whose uploads have not been gathered."""
        self.uploads: dict[int, Upload] = {}
        """By their jobs' serial numbers."""
        self.unsent_evaluation: dict[tuple[int, int], EvaluationJob] = {}
        self.measurements: dict[int, list[Measurement]] = {}
        """By version."""
        self._waited, self._measured_from = 0.0, time.perf_counter()
        self._counted_at = self._measured_from

    def open_round(self, round_: int, version: Tensor) -> None:
        self.round = round_
        self.models.publish(round_ - 1, version)

    def submit(self, job: Job) -> None:
        self.unsent[job.serial] = job

    def submit_evaluation(self, jobs: Sequence[EvaluationJob], version: Tensor) -> None:
        self.models.publish(jobs[0].version, version)
        self.models.acquire(jobs[0].version)
        self.measurements[jobs[0].version] = []
        self.unsent_evaluation |= {(job.version, job.serial): job for job in jobs}

    def uploads_of(self, jobs: Sequence[Job]) -> Iterator[list[Upload]]:
        """Yield the uploads as they are ready. Their values are valid only until the next."""
        missing = {job.serial for job in jobs}
        while missing:
            if ready := [self.uploads.pop(serial) for serial in missing & self.uploads.keys()]:
                yield ready
                for upload in ready:
                    missing.remove(upload.job.serial)
                    self.workers.release(upload.job)
                self.taken -= len(ready)
            else:
                self._exchange([self.unsent[serial] for serial in missing & self.unsent.keys()])
        if self.workers.overlaps:
            # The server is about to turn to its own work.
            self._exchange([], wait=False)

    def measurements_of(self, version: int, count: int, wait: bool) -> list[Measurement] | None:
        """All `count` of an evaluation, in order, or None while some are missing."""
        while len(self.measurements[version]) < count:
            if not wait:
                return None
            self._exchange([], awaited_version=version)
        self.models.release(version)
        return sorted(self.measurements.pop(version), key=lambda one: one.job.serial)

    def _exchange(self, needed: list[Job], awaited_version: int = -1, wait: bool = True) -> None:
        self._count_waiting()
        needed.sort(key=lambda job: (-job.rows, job.serial))
        evaluation = list(self.unsent_evaluation.values())
        overdue = max(awaited_version, self.round - OVERDUE_ROUNDS)
        urgent = sum(job.version <= overdue for job in evaluation)
        backlog = Backlog(self._training(needed), evaluation, min(len(needed), self.room), urgent)
        taken, results = self.workers.exchange(backlog, self.models.versions, wait)
        for job in taken:
            if isinstance(job, Job):
                del self.unsent[job.serial]
                self.taken += 1
            else:
                del self.unsent_evaluation[job.version, job.serial]
        self._count_waiting()
        for result in results:
            if isinstance(result, Upload):
                self.uploads[result.job.serial] = result
            else:
                self.measurements[result.job.version].append(result)

    @property
    def room(self) -> int:
        """How many uploads may be in memory on their way to the update buffer."""
        return max(self.workers.width, self.fitting)

    def _training(self, needed: list[Job]) -> list[Job]:
        """The open round's jobs, longest first; then later ones, by their time of arrival."""
        rounds_left = self.scenario.rounds - self.round
        useful = rounds_left * self.scenario.protocol.updates_a_round + len(needed)
        ahead = min(self.room - self.taken, useful) - len(needed)
        serials = {job.serial for job in needed}
        later = nsmallest(ahead, (job for job in self.unsent.values() if job.serial not in serials))
        return needed[: self.room] + later

    def _count_waiting(self) -> None:
        now, length = time.perf_counter(), len(self.unsent) + len(self.unsent_evaluation)
        self._waited, self._counted_at = self._waited + length * (now - self._counted_at), now

    def mean_length(self) -> float:
        """Over the time since the previous call."""
        self._count_waiting()
        mean = self._waited / max(self._counted_at - self._measured_from, 1e-9)
        self._waited, self._measured_from = 0.0, self._counted_at
        return mean
