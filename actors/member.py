"""One client actor as the server sees it, over Ray or over a line."""

from collections.abc import Callable, Mapping
from copy import deepcopy
from typing import Any

import ray
from ray.exceptions import ObjectLostError, OutOfMemoryError, RayActorError, RayTaskError

from fedray.actors.client import Call, Reply
from fedray.actors.landing import Landing
from fedray.actors.transport.local import AVAILABLE, Line
from fedray.actors.transport.object_store import PluginRef
from fedray.core.arrays import Array
from fedray.core.jobs import Order, Result

INLINE_BYTES = 100_000
LINE_BYTES = 2**20


class Member:
    def __init__(self, actor: Any, builder: PluginRef) -> None:
        self.actor, self.run = actor, builder.reference.hex()
        self.line: Line | None = None
        self.far_end: Line | None = None
        if AVAILABLE:
            self.line, self.far_end = Line.pair()
        node, handles = (
            ray.get_runtime_context().get_node_id(),
            self.far_end and self.far_end.handles,
        )
        self.call = actor.load.remote(builder, node, handles)
        self.near, self.serving, self.gpu_bytes = False, False, 0
        self.versions: set[int] = set()
        self.rows: list[Array] = []

    def joined(self, largest_message: int) -> bool:
        """Waits until it is loaded. Large payloads go better through the object store."""
        near = self._answer()
        if self.far_end:
            self.far_end.close()  # Or the line would stay open when the actor dies.
        self.near, self.serving = bool(near), bool(near) and largest_message < LINE_BYTES
        if self.serving:
            self.call = self.actor.serve.remote()
        return near is not None

    def send(
        self,
        orders: list[Order],
        versions: Mapping[int, Array],
        store: Callable[[int], Any],
        landing: Landing | None,
    ) -> None:
        needed, keep = {order.version for order in orders}, self.versions & versions.keys()
        small = {n for n in needed if self.serving or versions[n].nbytes < INLINE_BYTES}
        inline, large = (
            {number: versions[number] for number in small - keep},
            sorted(needed - small),
        )
        self.versions = keep | small
        slots, self.rows = landing.take(len(orders)) if landing and self.near else ([], [])
        address = landing.address if landing and slots else None
        call = Call(self.run, list(map(tuple, orders)), list(keep), inline, large, address, slots)
        if self.line and self.serving:
            self.line.send(call)
        else:
            self.call = self.actor.work.remote(call, *map(store, large))

    def receive(self) -> list[Result] | None:
        """None if the actor or its node was lost. An exception in a job is raised, not retried."""
        reply: Reply | None = self.line.receive() if self.line and self.serving else None
        if (reply := reply or self._answer()) is None:
            return None
        uploads, self.rows = self.rows if reply.uploads is None else reply.uploads, []
        results, self.gpu_bytes = list(map(Result, uploads, reply.losses)), reply.gpu_bytes
        # A kept view would pin its whole reply in the object store.
        pins = not self.serving and (len(results) > 1 or reply.uploads is not None)
        for place, extra in reply.extras.items():
            results[place].state, results[place].report = deepcopy(extra) if pins else extra
        return results

    def _answer(self) -> Any:
        try:
            call, self.call = self.call, None
            return ray.get(call)
        except (RayTaskError, OutOfMemoryError):
            raise
        except (RayActorError, ObjectLostError):
            return None

    def close(self) -> None:
        if self.line:
            self.line.close()
