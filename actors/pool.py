"""The parameter server's way to the client actors. It goes on with those that are left."""

from collections import Counter
from collections.abc import Mapping, Sequence
from copy import deepcopy
from typing import Any

import ray
from ray.exceptions import ObjectLostError, OutOfMemoryError, RayActorError, RayTaskError

from fedray.actors.parcel import Parcel
from fedray.core.arrays import Array
from fedray.core.errors import RunError
from fedray.core.plugins import Plugin
from fedray.engine.jobs import ClientBuilder, Order, Result

INLINE_BYTES = 100_000
MOST_ATTEMPTS = 4
RETURN_SECONDS = 300


class Pool:
    def __init__(self, actors: Sequence[Any], plugins: Sequence[Plugin]) -> None:
        self.present, self.plugins, self.width = list(actors), plugins, len(actors)
        self.away: dict[Any, Any] = {}
        """Lost actors, by a call that ends once Ray has started them again."""
        self.losses = 0
        self.gpu_bytes: dict[Any, int] = {}
        self.stored: dict[int, Any] = {}

    def load(self, build: ClientBuilder) -> None:
        self.builder = Parcel.of(build, self.plugins)
        for actor, call in [(one, one.warm_up.remote(self.builder)) for one in self.present]:
            self._answer(actor, call)

    def work(self, orders: Sequence[Order], versions: Mapping[int, Array]) -> list[Result]:
        self.stored = {number: ref for number, ref in self.stored.items() if number in versions}
        # Neighbours in time share versions, so each actor takes one stretch of the orders.
        left = sorted(range(len(orders)), key=lambda place: orders[place].version)
        results: dict[int, Result] = {}
        attempts: Counter[int] = Counter()
        while left:
            self._welcome_back()
            count = min(len(self.present), len(left))
            cuts = [len(left) * index // count for index in range(count + 1)]
            calls = [
                (actor, share, self._send(actor, [orders[place] for place in share], versions))
                for actor, first, last in zip(self.present, cuts, cuts[1:], strict=False)
                for share in [left[first:last]]
            ]
            left = []
            for actor, share, call in calls:
                if (reply := self._answer(actor, call)) is None:
                    left += share
                    continue
                self.gpu_bytes[actor] = reply.gpu_bytes
                for place, upload, rest in zip(share, reply.uploads, reply.rest, strict=True):
                    # A kept view would pin its whole cohort in the object store.
                    pins = len(share) > 1 and any(rest[1:])
                    results[place] = Result(upload, *(deepcopy(rest) if pins else rest))
            attempts.update(left)
            if left and max(attempts.values()) >= MOST_ATTEMPTS:
                raise RunError(
                    f"client actors died {MOST_ATTEMPTS} times on one job. If the system ended "
                    "them for want of memory, lower train.batch_size or resources.actors."
                )
        return [results[place] for place in range(len(orders))]

    def _answer(self, actor: Any, call: Any) -> Any:
        """None if the actor or its node was lost. An exception in a job is never retried."""
        try:
            return ray.get(call)
        except (RayTaskError, OutOfMemoryError):
            raise
        except (RayActorError, ObjectLostError):
            self.present.remove(actor)
            self.gpu_bytes.pop(actor, None)
            self.away[actor.describe.options(max_task_retries=-1).remote()] = actor
            self.losses += 1
            return None

    def _welcome_back(self) -> None:
        while self.away:
            patience = 0 if self.present else RETURN_SECONDS
            back, _ = ray.wait(list(self.away), timeout=patience)
            if not back:
                break
            self.present.append(self.away.pop(back[0]))
        if not self.present:
            raise RunError(f"every client actor was lost, and none was back in {RETURN_SECONDS} s.")

    def _send(self, actor: Any, orders: list[Order], versions: Mapping[int, Array]) -> Any:
        numbers = sorted({order.version for order in orders})
        payloads = [self._payload(number, versions[number]) for number in numbers]
        return actor.work.remote(self.builder, list(map(tuple, orders)), numbers, *payloads)

    def _payload(self, number: int, version: Array) -> Any:
        if version.nbytes < INLINE_BYTES:
            return version
        if number not in self.stored:
            self.stored[number] = ray.put(version)
        return self.stored[number]
