"""The virtual clock and the jobs that wait on it."""

import heapq
from dataclasses import dataclass, field

from fedray.core.jobs import Job


@dataclass
class Clock:
    now: float = 0.0
    pending: list[Job] = field(default_factory=list)
    """A heap."""

    def schedule(self, job: Job) -> None:
        heapq.heappush(self.pending, job)

    def advance(self) -> Job:
        job = heapq.heappop(self.pending)
        self.now = job.arrives_at
        return job
