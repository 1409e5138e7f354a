"""Calls from the server to one client actor. A shortcut overrides a part of this class."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from copy import deepcopy
from functools import partial
from typing import Any, NamedTuple

import ray
from ray.exceptions import ObjectLostError, OutOfMemoryError, RayActorError, RayTaskError

from fedray.actors.transport.object_store import PluginRef, StoredVersions
from fedray.core.devices import as_tensor
from fedray.core.jobs import EvaluationJob, Job, Measurement, Upload

Jobs = Sequence[Job] | Sequence[EvaluationJob]


class Reply(NamedTuple):
    """The caller owns it, so it outlives the actor."""

    answers: list[tuple[Any, ...]]
    """Each job's place in the call, and then what it measured, or its upload's values, loss, state
    and report."""
    seconds: float
    gpu_bytes: int
    printed: list[str]


class Channel:
    """The transport: Ray's calls and its object store."""

    def __init__(self, actor: Any, builder: PluginRef, versions: StoredVersions) -> None:
        self.actor, self.run, self.versions = actor, builder.reference.hex(), versions
        self.held: set[int] = set()
        """The versions that the actor has."""
        # The thread waits for one call after another, so that the server doesn't have to.
        self.thread = ThreadPoolExecutor(1)
        self.loading = actor.load.remote(builder, *self._load_arguments())

    def open(self) -> bool:
        """Waits until the actor is loaded. False if it was lost."""
        return answer_to(self.loading) is not None

    def call(self, jobs: Jobs) -> "Future[Reply | None]":
        """Calls are answered in order. The reply is None if the actor or its node was lost."""
        self.held &= self.versions.versions.keys()
        new = sorted({job.version for job in jobs} - self.held)
        arguments = {"run": self.run, "new": new, "keep": list(self.held)}
        arguments |= {"jobs": list(map(tuple, jobs)), "trains": isinstance(jobs[0], Job)}
        self.held.update(new)
        return self.thread.submit(self._send(jobs, new, arguments))

    def results(self, jobs: Jobs, reply: Reply) -> list[Upload | Measurement]:
        results: list[Upload | Measurement] = []
        for place, *answer in reply.answers:
            if isinstance(job := jobs[place], EvaluationJob):
                results.append(Measurement(job, answer[0]))
                continue
            values, loss, *kept = answer
            # A view that is kept for long would pin the whole reply in the object store.
            kept = deepcopy(kept) if any(kept) and self._replies_are_stored else kept
            results.append(Upload(job, as_tensor(values), loss, *kept))
        return results

    def close(self) -> None:
        self.thread.shutdown(wait=False)

    @property
    def _replies_are_stored(self) -> bool:
        return True

    def _load_arguments(self) -> tuple[Any, ...]:
        return ()

    def _send(self, jobs: Jobs, new: list[int], arguments: dict[str, Any]) -> Callable[[], Any]:
        """Returns a function that waits for the reply."""
        call = self.actor.work.remote(*map(self.versions.argument, new), **arguments)
        return partial(answer_to, call)


def answer_to(call: Any) -> Any:
    """None if the actor or its node was lost. An exception in a job is raised, not retried."""
    try:
        return ray.get(call)
    except (RayTaskError, OutOfMemoryError):
        raise
    except (RayActorError, ObjectLostError):
        return None
