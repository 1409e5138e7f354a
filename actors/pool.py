"""The parameter server's way to the client actors. It goes on with those that are left."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import ray

from fedray.actors.landing import Landing
from fedray.actors.member import Member
from fedray.actors.transport.object_store import PluginRef
from fedray.core.arrays import Array
from fedray.core.errors import RunError
from fedray.core.plugins import Plugin
from fedray.core.jobs import ClientBuilder, Order, Result

MOST_ATTEMPTS = 4
RETURN_SECONDS = 300
FOR_WANT_OF_MEMORY = "If the system ended them for want of memory, lower resources.actors."


class Pool:
    def __init__(self, actors: Sequence[Any], plugins: Sequence[Plugin], upload_size: int) -> None:
        self.actors, self.plugins, self.upload_size = actors, plugins, upload_size
        self.width, self.losses = len(actors), 0
        self.present: list[Member] = []
        self.away: dict[Any, Any] = {}
        """Lost actors, by a call that ends once Ray has started them again."""
        self.stored: dict[int, Any] = {}
        self.landing: Landing | None = None

    def load(self, build: ClientBuilder, largest_message: int) -> None:
        self.builder, self.largest_message = PluginRef.of(build, self.plugins), largest_message
        for member in [Member(actor, self.builder) for actor in self.actors]:
            self._admit(member)

    def close(self) -> None:
        """Frees the actors for another run."""
        for member in self.present:
            member.close()
        self.present, self.stored, self.landing, self.builder = [], {}, None, PluginRef(None, ())

    def work(self, orders: Sequence[Order], versions: Mapping[int, Array]) -> list[Result]:
        self.stored = {number: ref for number, ref in self.stored.items() if number in versions}

        def store(number: int) -> Any:
            if number not in self.stored:
                self.stored[number] = ray.put(versions[number])
            return self.stored[number]

        # Neighbours in time share versions, so each actor takes one stretch of the orders.
        left = sorted(range(len(orders)), key=lambda place: orders[place].version)
        results: dict[int, Result] = {}
        attempts: Counter[int] = Counter()
        while left:
            self._welcome_back()
            landing = self._landing(len(left)) if orders[0].number is not None else None
            cuts = _even_cuts([orders[place].rows for place in left], len(self.present))
            shares = {m: left[a:b] for m, (a, b) in zip(self.present, pairwise(cuts), strict=False)}
            for member, share in shares.items():
                member.send([orders[place] for place in share], versions, store, landing)
            left = []
            for member, share in shares.items():
                if (answered := member.receive()) is None:
                    self.present.remove(member)
                    self._lose(member)
                    left += share
                else:
                    results.update(zip(share, answered, strict=True))
            attempts.update(left)
            if left and max(attempts.values()) >= MOST_ATTEMPTS:
                raise RunError(
                    f"actors died {MOST_ATTEMPTS} times on one job. {FOR_WANT_OF_MEMORY}"
                )
        return [results[place] for place in range(len(orders))]

    def _landing(self, rows: int) -> Landing | None:
        if not any(member.near for member in self.present):
            return None
        if self.landing is None or self.landing.room() < rows:
            held = len(self.landing.taken) if self.landing else 0
            self.landing = Landing(2 * (rows + held), self.upload_size)
        return self.landing

    def _admit(self, member: Member) -> None:
        if member.joined(self.largest_message):
            self.present.append(member)
        else:
            self._lose(member)

    def _lose(self, member: Member) -> None:
        member.close()
        self.away[member.actor.describe.options(max_task_retries=-1).remote()] = member.actor
        self.losses += 1
        # One that is merely out of reach may still be writing.
        self.landing = None

    def _welcome_back(self) -> None:
        for _ in range(MOST_ATTEMPTS * len(self.away)):
            patience = 0 if self.present else RETURN_SECONDS
            if not (back := self.away and ray.wait(list(self.away), timeout=patience)[0]):
                break
            self._admit(Member(self.away.pop(back[0]), self.builder))
        if not self.present:
            raise RunError(f"every client actor was lost for good. {FOR_WANT_OF_MEMORY}")


def _even_cuts(costs: list[int], most: int) -> list[int]:
    """Into stretches of about equal cost, none of them empty."""
    if len(costs) <= most:
        return list(range(len(costs) + 1))
    ends = np.cumsum(costs)
    middles, goals = ends - np.divide(costs, 2), ends[-1] * np.arange(most + 1) / most
    return sorted(set(np.searchsorted(middles, goals).tolist()))
