"""Rounds that have ended wait here for their metrics, while later rounds go on."""

import time
from collections import deque
from dataclasses import asdict
from typing import NamedTuple

from torch import Tensor

from fedray.config.setup import Setup
from fedray.core.arrays import State
from fedray.core.phases import Phases
from fedray.core.records import RoundRecord, UpdateRecord
from fedray.engine.work_queue import COMPUTE_AHEAD_BYTES, WorkQueue
from fedray.evaluation.lifespan import Lifespan
from fedray.evaluation.privacy import account
from fedray.exchanges.base import Evaluation
from fedray.tasks.task import Metrics

MOST_PENDING = 8


class EndedRound(NamedTuple):
    record: RoundRecord
    updates: list[UpdateRecord]
    time: float
    """When it ended on the wall clock, without its evaluation."""


class Evaluator:
    def __init__(self, setup: Setup, queue: WorkQueue, phases: Phases, version_bytes: int) -> None:
        self.setup, self.queue, self.phases = setup, queue, phases
        # Each pending evaluation keeps its version in memory.
        fitting = max(1, min(MOST_PENDING, COMPUTE_AHEAD_BYTES // max(1, version_bytes)))
        self.most_pending = fitting if queue.workers.overlaps else 0
        self.pending: deque[tuple[EndedRound, Evaluation | None]] = deque()
        self.complete: list[EndedRound] = []
        self.lifespan = Lifespan()
        self.metrics: Metrics = {}
        """From the latest evaluation that has been merged."""

    def add(
        self,
        record: RoundRecord,
        updates: list[UpdateRecord],
        evaluation: Evaluation | None,
        version: Tensor,
    ) -> None:
        if evaluation:
            self.queue.submit_evaluation(evaluation.jobs, version)
        self.pending.append((EndedRound(record, updates, time.time()), evaluation))
        self._merge(self.most_pending)

    def latest_metrics(self) -> Metrics:
        self._merge(0)
        return self.metrics

    def conclude(self, evaluation: Evaluation, version: Tensor) -> None:
        """Give the final metrics those of an earlier version. Those of the whole run stay."""
        self.queue.submit_evaluation(jobs := evaluation.jobs, version)
        with self.phases("evaluation"):
            measured = self.queue.measurements_of(jobs[0].version, len(jobs), wait=True) or []
            self.metrics = self.metrics | evaluation.merge([one.found for one in measured])

    def finished(self, wait: bool) -> list[EndedRound]:
        """The next rounds whose records are complete, in order. With `wait` that is all of them."""
        if wait:
            self._merge(0)
        complete, self.complete = self.complete, []
        return complete

    def _merge(self, most_left: int) -> None:
        while self.pending:
            ended, evaluation = self.pending[0]
            round_, metrics = ended.record["round"], None
            if evaluation:
                with self.phases("evaluation"):
                    wait = len(self.queue.measurements) > most_left
                    measured = self.queue.measurements_of(round_, len(evaluation.jobs), wait)
                    if measured is None:
                        return
                    metrics = evaluation.merge([one.found for one in measured])
            if ended.record["attacked"]:
                self.lifespan.last_attacked = round_
            if metrics is not None:
                self.metrics = metrics | self.lifespan.metrics(round_, metrics)
                if (privacy := account(self.setup, round_)) and privacy.epsilon is not None:
                    self.metrics["epsilon"] = privacy.epsilon
                ended.record.update(self.metrics)
            self.complete.append(self.pending.popleft()[0])

    def snapshot(self) -> State:
        assert not self.pending
        return {"metrics": self.metrics, "lifespan": asdict(self.lifespan)}

    def restore(self, state: State) -> None:
        self.metrics, self.lifespan = state["metrics"], Lifespan(**state["lifespan"])
