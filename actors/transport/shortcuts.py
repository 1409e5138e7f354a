"""A channel that takes shortcuts to an actor on the server's own node.

`benchmarks/transport.py` measures them. Each may stay only while it gains a third somewhere.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import ray

from fedray.actors.transport.channel import Channel, Jobs, Reply, answer_to
from fedray.actors.transport.local import Pipe, SharedBuffer
from fedray.actors.transport.object_store import PluginRef, StoredVersions
from fedray.core.jobs import Job, Measurement, Upload

PIPE_BYTES = 2**20
"""Larger downloads and uploads go faster through the object store."""
SHARES_MEMORY = True


class LocalChannel(Channel):
    """Small calls go through a pipe, and uploads through shared memory. If the actor can't open
    them, it is a plain channel.
    """

    def __init__(
        self,
        actor: Any,
        builder: PluginRef,
        versions: StoredVersions,
        buffer: SharedBuffer,
        largest_message: int,
    ) -> None:
        self.buffer, self.small = buffer, largest_message < PIPE_BYTES
        self.pipe, self.far_end = Pipe.pair()
        self.local, self.serving = False, None
        self.slots: dict[int, list[int]] = {}
        """The rows of each call in flight, by its first job's serial number."""
        super().__init__(actor, builder, versions)

    def open(self) -> bool:
        local = answer_to(self.loading)
        self.far_end.close()  # Otherwise the pipe would stay open when the actor dies.
        self.local = bool(local)
        self.serving = self.actor.serve.remote() if local and self.small else None
        return local is not None

    def results(self, jobs: Jobs, reply: Reply) -> list[Upload | Measurement]:
        if isinstance(jobs[0], Job) and (slots := self.slots.pop(jobs[0].serial, None)):
            pairs = zip(slots, reply.answers, strict=True)
            answers = [
                (place, self.buffer.assign(slot, jobs[place].serial), *rest)
                for slot, (place, _, *rest) in pairs
            ]
            reply = reply._replace(answers=answers)
        return super().results(jobs, reply)

    def close(self) -> None:
        self.thread.submit(self.pipe.close)
        super().close()

    @property
    def _replies_are_stored(self) -> bool:
        return self.serving is None

    def _load_arguments(self) -> tuple[Any, ...]:
        return ray.get_runtime_context().get_node_id(), self.far_end.handles, self.buffer.address

    def _send(self, jobs: Jobs, new: list[int], arguments: dict[str, Any]) -> Callable[[], Any]:
        if self.local and SHARES_MEMORY and isinstance(jobs[0], Job):
            arguments["slots"] = self.slots[jobs[0].serial] = self.buffer.acquire(len(jobs))
        if self.serving is None:
            return super()._send(jobs, new, arguments)
        return partial(self._through_pipe, list(map(self.versions.array, new)), arguments)

    def _through_pipe(self, *message: Any) -> Any:
        self.pipe.send(message)
        return self.pipe.receive() or answer_to(self.serving)
