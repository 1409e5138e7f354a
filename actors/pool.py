"""The parameter server's side of the client actors. It goes on with those that are left."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from itertools import pairwise
from typing import Any

import numpy as np
import ray
from ray.exceptions import ObjectLostError, OutOfMemoryError, RayActorError, RayTaskError

from fedray.actors.client import Reply
from fedray.actors.transport.local import AVAILABLE, Pipe, SharedBuffer
from fedray.actors.transport.object_store import PluginRef
from fedray.core.arrays import Array
from fedray.core.errors import RunError
from fedray.core.jobs import ClientBuilder, Job, Upload, WorkerStatus
from fedray.core.plugins import Plugin

MOST_ATTEMPTS = 4
RETURN_SECONDS = 300
INLINE_BYTES = 100_000
PIPE_BYTES = 2**20
MEMORY_ADVICE = "If the system killed them for lack of memory, lower resources.actors."


class WorkerHandle:
    """One client actor, reached through Ray or through a pipe."""

    def __init__(self, actor: Any, builder: PluginRef) -> None:
        self.actor, self.run = actor, builder.reference.hex()
        self.pipe: Pipe | None = None
        self.far_end: Pipe | None = None
        if AVAILABLE:
            self.pipe, self.far_end = Pipe.pair()
        node = ray.get_runtime_context().get_node_id()
        self.call = actor.load.remote(builder, node, self.far_end and self.far_end.handles)
        self.local, self.piped, self.gpu_bytes = False, False, 0
        self.versions: set[int] = set()

    def joined(self, largest_message: int) -> bool:
        """Waits until it is loaded. Large payloads go faster through the object store."""
        local = self._answer()
        if self.far_end:
            self.far_end.close()  # Otherwise the pipe would stay open when the actor dies.
        self.local, self.piped = bool(local), bool(local) and largest_message < PIPE_BYTES
        if self.piped:
            self.call = self.actor.serve.remote()
        return local is not None

    def send(
        self,
        jobs: list[Job],
        versions: Mapping[int, Array],
        store: Callable[[int], Any],
        buffer: SharedBuffer | None,
    ) -> None:
        needed, keep = {job.version for job in jobs}, self.versions & versions.keys()
        small = {n for n in needed if self.piped or versions[n].nbytes < INLINE_BYTES}
        self.versions, large = keep | small, sorted(needed - small)
        buffer = buffer if self.local else None
        arguments = {
            "run": self.run,
            "jobs": list(map(tuple, jobs)),
            "numbers": large,
            "inline": {number: versions[number] for number in small - keep},
            "keep": list(keep),
            "address": buffer and buffer.address,
            "slots": buffer.acquire([job.serial for job in jobs]) if buffer else {},
        }
        if self.pipe and self.piped:
            self.pipe.send(arguments)
        else:
            self.call = self.actor.work.remote(*map(store, large), **arguments)

    def receive(self, jobs: list[Job], buffer: SharedBuffer | None) -> list[Upload] | None:
        """None if the actor or its node was lost. An exception in a job is raised, not retried."""
        reply: Reply | None = self.pipe.receive() if self.pipe and self.piped else None
        if (reply := reply or self._answer()) is None:
            return None
        (answers, self.gpu_bytes), uploads = reply, []
        for job in jobs:
            values, loss, *kept = answers[job.serial]
            # A view that is kept for long would pin the whole reply in the object store.
            if not self.piped and any(kept) and (len(jobs) > 1 or values is not None):
                kept = deepcopy(kept)
            if buffer and values is None:
                values = buffer.matrix[buffer.slots[job.serial]]
            uploads.append(Upload(job, values, loss, *kept))
        return uploads

    def _answer(self) -> Any:
        try:
            call, self.call = self.call, None
            return ray.get(call)
        except (RayTaskError, OutOfMemoryError):
            raise
        except (RayActorError, ObjectLostError):
            return None

    def close(self) -> None:
        if self.pipe:
            self.pipe.close()


class Pool:
    def __init__(self, actors: Sequence[Any], plugins: Sequence[Plugin], upload_size: int) -> None:
        self.actors, self.plugins, self.upload_size = actors, plugins, upload_size
        self.width, self.lost_actors = len(actors), 0
        self.present: list[WorkerHandle] = []
        self.restarting: dict[Any, Any] = {}
        """Lost actors, by a call that ends once Ray has started them again."""
        self.stored: dict[int, Any] = {}
        self.buffer: SharedBuffer | None = None

    def load(self, build: ClientBuilder, largest_message: int) -> None:
        self.builder, self.largest_message = PluginRef.of(build, self.plugins), largest_message
        for worker in [WorkerHandle(actor, self.builder) for actor in self.actors]:
            self._admit(worker)

    def close(self) -> None:
        """Frees the actors for another run."""
        for worker in self.present:
            worker.close()
        self._close_buffer()
        self.present, self.stored, self.builder = [], {}, PluginRef(None, ())

    def work(self, jobs: Sequence[Job], versions: Mapping[int, Array]) -> list[Upload]:
        self.stored = {number: ref for number, ref in self.stored.items() if number in versions}

        def store(number: int) -> Any:
            if number not in self.stored:
                self.stored[number] = ray.put(versions[number])
            return self.stored[number]

        # Each actor takes one run of neighbouring jobs, which need few versions.
        left, uploads = sorted(jobs, key=lambda job: job.version), []
        attempts: Counter[int] = Counter()
        while left:
            self._readmit()
            buffer = self._buffer(len(left)) if left[0].number is not None else None
            cuts = _even_cuts([job.rows for job in left], len(self.present))
            shares = {w: left[a:b] for w, (a, b) in zip(self.present, pairwise(cuts), strict=False)}
            for worker, share in shares.items():
                worker.send(share, versions, store, buffer)
            left = []
            for worker, share in shares.items():
                if (answered := worker.receive(share, buffer)) is None:
                    self.present.remove(worker)
                    self._lose(worker)
                    left += share
                else:
                    uploads += answered
            if left:
                # An actor that is merely out of reach may still be writing into it.
                self._close_buffer()
                attempts.update(job.serial for job in left)
                if max(attempts.values()) >= MOST_ATTEMPTS:
                    raise RunError(f"actors died {MOST_ATTEMPTS} times on one job. {MEMORY_ADVICE}")
        return uploads

    def release(self, job: Job) -> None:
        if self.buffer:
            self.buffer.release(job.serial)

    def status(self) -> WorkerStatus:
        lost, self.lost_actors = self.lost_actors, 0
        return WorkerStatus(len(self.present), lost, sum(one.gpu_bytes for one in self.present))

    def _buffer(self, rows: int) -> SharedBuffer | None:
        if not any(worker.local for worker in self.present):
            return None
        if self.buffer is None or len(self.buffer.free) < rows:
            held = len(self.buffer.slots) if self.buffer else 0
            self._close_buffer()
            self.buffer = SharedBuffer(2 * (rows + held), self.upload_size)
        return self.buffer

    def _close_buffer(self) -> None:
        if self.buffer:
            self.buffer.close()
        self.buffer = None

    def _admit(self, worker: WorkerHandle) -> None:
        if worker.joined(self.largest_message):
            self.present.append(worker)
        else:
            self._lose(worker)

    def _lose(self, worker: WorkerHandle) -> None:
        worker.close()
        self.restarting[worker.actor.describe.options(max_task_retries=-1).remote()] = worker.actor
        self.lost_actors += 1

    def _readmit(self) -> None:
        for _ in range(MOST_ATTEMPTS * len(self.restarting)):
            timeout = 0 if self.present else RETURN_SECONDS
            if not (back := self.restarting and ray.wait([*self.restarting], timeout=timeout)[0]):
                break
            self._admit(WorkerHandle(self.restarting.pop(back[0]), self.builder))
        if not self.present:
            raise RunError(f"every client actor was lost for good. {MEMORY_ADVICE}")


def _even_cuts(costs: list[int], most: int) -> list[int]:
    """Where to cut a list into at most so many parts of about equal cost, none of them empty."""
    if len(costs) <= most:
        return list(range(len(costs) + 1))
    ends = np.cumsum(costs)
    middles, goals = ends - np.divide(costs, 2), ends[-1] * np.arange(most + 1) / most
    return sorted(set(np.searchsorted(middles, goals).tolist()))
