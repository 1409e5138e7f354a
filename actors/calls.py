"""How many jobs go to an actor in one call. It decides only how fast a run is."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

from fedray.core.jobs import EvaluationJob, Job

CALL_SECONDS = 0.02
"""A call that takes this long pays for its own cost."""


@dataclass
class CallSizer:
    """For one kind of job, whose time it learns from the calls that have returned."""

    stack: int = 1
    """How many jobs are best trained together."""
    splits: bool = True
    """Whether part of a stack is done sooner than a whole one."""
    awaits_stack: bool = True
    """Whether jobs that are not urgent wait until they fill a stack."""
    seconds_per_row: float | None = None

    def observe(self, jobs: Sequence[Job | EvaluationJob], seconds: float) -> None:
        rate = seconds / sum(job.rows for job in jobs)
        self.seconds_per_row = (rate + (self.seconds_per_row or rate)) / 2

    def seconds(self, jobs: Sequence[Job | EvaluationJob]) -> float:
        """The time that they are expected to take. Until that is known, it is taken to be long."""
        return sum(job.rows for job in jobs) * (self.seconds_per_row or 1.0)

    def count(self, jobs: Sequence[Job | EvaluationJob], urgent: bool, actors: int) -> int:
        """How many of the first jobs make the next call, of which `actors` could each take one.

        It is 0 while they are too few to pay for a call, and can wait.
        """
        ends = list(accumulate(job.rows for job in jobs))
        enough = CALL_SECONDS / (self.seconds_per_row or 1.0)
        paying = 1 + sum(end < enough for end in ends)
        size = max(1, paying // self.stack) * self.stack
        if not jobs or (not urgent and len(jobs) < (size if self.awaits_stack else paying)):
            return 0
        if self.splits and (urgent or self.stack > 1):
            share = ends[-1] / actors
            even = sum(end - job.rows / 2 <= share for end, job in zip(ends, jobs, strict=True))
            size = min(size, max(1, even))
        elif urgent:
            # The first stacks are the longest, so each actor should come back for more.
            size = min(size, max(1, len(jobs) // (2 * actors * self.stack)) * self.stack)
        return min(size, len(jobs))
