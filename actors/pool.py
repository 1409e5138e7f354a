"""The server's side of the client actors: it keeps them busy, and outlives their loss."""

import time
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from queue import Empty, SimpleQueue
from typing import Any

import ray

from fedray.actors.calls import CALL_SECONDS, CallSizer
from fedray.actors.output import Output
from fedray.actors.transport.channel import Channel, Reply
from fedray.actors.transport.local import AVAILABLE, SharedBuffer
from fedray.actors.transport.object_store import ObjectStore, StoredVersions
from fedray.actors.transport.shortcuts import LocalChannel
from fedray.config.setup import Setup
from fedray.core.errors import RunError
from fedray.core.jobs import (
    Backlog,
    ClientBuilder,
    EvaluationJob,
    Job,
    Measurement,
    Upload,
    Versions,
    WorkerStatus,
)
from fedray.engine.work_queue import COMPUTE_AHEAD_BYTES
from fedray.training.batched import WIDEST

CALLS_IN_FLIGHT = 2
MOST_ATTEMPTS = 4
MOST_SHARED_ROWS = 2**16
RETURN_SECONDS = 300
MEMORY_ADVICE = "If the system killed them for lack of memory, lower resources.actors."


@dataclass
class Call:
    jobs: list[Any]
    sizer: CallSizer
    reply: "Future[Reply | None]"
    expected_seconds: float


@dataclass(eq=False)
class WorkerHandle:
    channel: Channel
    calls: list[Call] = field(default_factory=list)
    began: float = 0.0
    """When it took up the first of them."""
    gpu_bytes: int = 0


@dataclass(eq=False)
class Waiting:
    """Jobs of one kind that wait for an actor, of which the first `urgent` are urgent."""

    sizer: CallSizer
    jobs: list[Any]
    urgent: int
    retries: bool = False


class Pool:
    overlaps = True

    def __init__(
        self, actors: Sequence[Any], setup: Setup, store: ObjectStore, output: Output
    ) -> None:
        self.output = output
        self.actors, self.plugins, self.store = actors, setup.plugins, store
        plan, on_cpu = setup.plan, setup.device == "cpu"
        # An elastic stack costs what its jobs do, and the more come together the less each costs.
        stack = WIDEST if plan.elastic else plan.stack
        self.training = CallSizer(stack, splits=plan.elastic or stack == 1)
        self.evaluation = CallSizer()
        if plan.stacks_evaluation:
            self.evaluation = CallSizer(stack, self.training.splits, awaits_stack=False)
        self.width = len(actors) * (1 if on_cpu else stack)
        self.present: list[WorkerHandle] = []
        self.restarting: dict[Any, Any] = {}
        """Lost actors, by a call that ends once Ray has started them again."""
        self.answered: SimpleQueue[WorkerHandle] = SimpleQueue()
        self.versions, self.lost_jobs = StoredVersions(), list[Waiting]()
        self.attempts: Counter[tuple[int, int, bool]] = Counter()
        rows = 2 * max(self.width, COMPUTE_AHEAD_BYTES // (4 * plan.payload.size))
        rows = min(rows, MOST_SHARED_ROWS)
        self.buffer = SharedBuffer(rows, plan.payload.size) if AVAILABLE else None
        self.lost_actors, self.busy_seconds = 0, 0.0
        self.absence = 0.0
        """How long the server's own work has lately kept it from looking after the actors."""
        self.left_at: float | None = None

    def load(self, build: ClientBuilder, largest_message: int) -> None:
        self.builder, self.largest_message = self.store.put(build, self.plugins), largest_message
        for channel in list(map(self._channel, self.actors)):
            self._admit(channel)

    def close(self) -> None:
        """Frees the actors for another run."""
        for worker in self.present:
            worker.channel.close()
        if self.buffer:
            self.buffer.close()

    def exchange(
        self, backlog: Backlog, versions: Versions, wait: bool
    ) -> tuple[Sequence[Job | EvaluationJob], Sequence[Upload | Measurement]]:
        if self.left_at is not None:
            self.absence = max(time.monotonic() - self.left_at, self.absence / 2)
        self.versions.keep_only(versions)
        training = Waiting(self.training, list(backlog.training), backlog.urgent_training)
        evaluation = Waiting(self.evaluation, list(backlog.evaluation), backlog.urgent_evaluation)
        taken: list[Job | EvaluationJob] = []
        results = self._collect(wait=False)
        while True:
            self._readmit()
            taken += self._dispatch([*self.lost_jobs, training, evaluation], leaving=not wait)
            if results or not wait:
                self.left_at = None if wait else time.monotonic()
                return taken, results
            results = self._collect(wait=True)

    def release(self, job: Job) -> None:
        if self.buffer:
            self.buffer.release(job.serial)

    def status(self) -> WorkerStatus:
        gpu_bytes = sum(worker.gpu_bytes for worker in self.present)
        status = WorkerStatus(len(self.present), self.lost_actors, gpu_bytes, self.busy_seconds)
        self.lost_actors, self.busy_seconds = 0, 0.0
        return status

    def _dispatch(self, queues: list[Waiting], leaving: bool) -> list[Any]:
        """Returns the jobs that were sent for the first time."""
        taken, sharing = [], len(self.present)
        # Short jobs cost less in large calls, so the urgent ones take all others along.
        pressing = [queue for queue in queues if queue.urgent > 0]
        while any(queue.jobs for queue in queues) and (worker := self._next_worker(leaving)):
            for queue in sorted(queues, key=lambda queue: queue.urgent <= 0):
                if count := queue.sizer.count(queue.jobs, queue in pressing, max(1, sharing)):
                    break
            else:
                break
            jobs, queue.jobs, queue.urgent = (
                queue.jobs[:count],
                queue.jobs[count:],
                queue.urgent - count,
            )
            self._send(worker, jobs, queue.sizer)
            taken += [] if queue.retries else jobs
            sharing -= 1
        self.lost_jobs = [queue for queue in self.lost_jobs if queue.jobs]
        return taken

    def _next_worker(self, leaving: bool) -> WorkerHandle | None:
        """An idle one, or else one that would soon be. A job that is sent early can't go to
        whoever ends first, so that is done only where an actor would otherwise wait.
        """
        now, soonest = time.monotonic(), {}
        for worker in self.present:
            if not worker.calls:
                return worker
            expected = worker.calls[0].expected_seconds
            left = worker.began + expected - now
            ends_unseen = leaving and left < self.absence
            if len(worker.calls) < CALLS_IN_FLIGHT and (ends_unseen or expected < 2 * CALL_SECONDS):
                soonest[worker] = left
        return min(soonest, key=soonest.__getitem__, default=None)

    def _send(self, worker: WorkerHandle, jobs: list[Any], sizer: CallSizer) -> None:
        worker.began = worker.began if worker.calls else time.monotonic()
        worker.calls.append(Call(jobs, sizer, worker.channel.call(jobs), sizer.seconds(jobs)))
        worker.calls[-1].reply.add_done_callback(lambda _: self.answered.put(worker))

    def _collect(self, wait: bool) -> list[Upload | Measurement]:
        results: list[Upload | Measurement] = []
        while wait or not self.answered.empty():
            try:
                # Not for long, as a lost actor may have come back.
                worker, wait = self.answered.get(timeout=0.5), False
            except Empty:
                break
            if worker not in self.present:
                continue
            if (reply := worker.calls[0].reply.result()) is None:
                self._retry(worker)
                continue
            call, worker.began = worker.calls.pop(0), time.monotonic()
            call.sizer.observe(call.jobs, reply.seconds)
            self.busy_seconds, worker.gpu_bytes = self.busy_seconds + reply.seconds, reply.gpu_bytes
            self.output.add(reply.printed)
            results += worker.channel.results(call.jobs, reply)
        return results

    def _retry(self, worker: WorkerHandle) -> None:
        """Its rows of the shared memory are not used again, as it may merely be out of reach."""
        self.present.remove(worker)
        self._lose(worker.channel)
        self.lost_jobs += [
            Waiting(one.sizer, one.jobs, len(one.jobs), True) for one in worker.calls
        ]
        running = worker.calls[0].jobs
        self.attempts.update((job.version, job.serial, isinstance(job, Job)) for job in running)
        if max(self.attempts.values()) >= MOST_ATTEMPTS:
            raise RunError(f"actors died {MOST_ATTEMPTS} times on one job. {MEMORY_ADVICE}")

    def _channel(self, actor: Any) -> Channel:
        if self.buffer is None:
            return Channel(actor, self.builder, self.versions)
        return LocalChannel(actor, self.builder, self.versions, self.buffer, self.largest_message)

    def _admit(self, channel: Channel) -> None:
        if channel.open():
            self.present.append(WorkerHandle(channel))
        else:
            self._lose(channel)

    def _lose(self, channel: Channel) -> None:
        channel.close()
        self.restarting[channel.actor.describe.options(max_task_retries=-1).remote()] = (
            channel.actor
        )
        self.lost_actors += 1

    def _readmit(self) -> None:
        for _ in range(MOST_ATTEMPTS * len(self.restarting)):
            timeout = 0 if self.present else RETURN_SECONDS
            if not (back := self.restarting and ray.wait([*self.restarting], timeout=timeout)[0]):
                break
            self._admit(self._channel(self.restarting.pop(back[0])))
        if not self.present:
            raise RunError(f"every client actor was lost for good. {MEMORY_ADVICE}")
