"""The parameter server's way to the client actors."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from typing import Any

import ray

from fedray.actors.parcel import Parcel
from fedray.core.arrays import Array
from fedray.core.plugins import Plugin
from fedray.engine.jobs import ClientBuilder, Order, Result

INLINE_BYTES = 100_000


class Pool:
    def __init__(self, actors: Sequence[Any], plugins: Sequence[Plugin]) -> None:
        self.actors, self.plugins = actors, plugins
        self.width = len(actors)
        self.stored: dict[int, Any] = {}

    def load(self, build: ClientBuilder) -> None:
        self.builder = Parcel.of(build, self.plugins)
        ray.get([actor.warm_up.remote(self.builder) for actor in self.actors])

    def work(self, orders: Sequence[Order], versions: Mapping[int, Array]) -> list[Result]:
        self.stored = {number: ref for number, ref in self.stored.items() if number in versions}
        # Neighbours in time share versions, so each actor takes one stretch of the orders.
        by_version = sorted(range(len(orders)), key=lambda place: orders[place].version)
        count = min(len(self.actors), len(orders))
        cuts = [len(orders) * index // count for index in range(count + 1)]
        shares = [by_version[cuts[index] : cuts[index + 1]] for index in range(count)]
        calls = [
            self._send(actor, [orders[place] for place in share], versions)
            for actor, share in zip(self.actors, shares, strict=False)
        ]
        results = {}
        for share, (uploads, rest) in zip(shares, ray.get(calls), strict=True):
            for place, upload, rest_of in zip(share, uploads, rest, strict=True):
                # A kept view would pin its whole cohort in the object store.
                results[place] = Result(upload, *(deepcopy(rest_of) if len(share) > 1 else rest_of))
        return [results[place] for place in range(len(orders))]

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
