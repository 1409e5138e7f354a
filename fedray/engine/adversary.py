"""Where attacks meet uploads. Each sees only what its group's knowledge allows."""

from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fedray.core.arrays import Array, State
from fedray.core.shapes import checked_like
from fedray.core.streams import stream
from fedray.core.jobs import Arrival
from fedray.config.setup import Setup
from fedray.policies.attacks.base import InformedAttack, UploadView

SHORTEST_MEMORY = 10


class Sent(NamedTuple):
    upload: Array
    attack: str | None = None
    fell_back: bool = False
    """An informed attack had too few updates to work from, and did nothing."""


class UploadAttacks:
    def __init__(self, setup: Setup, size: int) -> None:
        """The first `size` values of an upload are the update."""
        self.setup, self.size = setup, size
        self.protocol = setup.scenario.protocol
        self.memory = max(SHORTEST_MEMORY, self.protocol.updates_a_round)
        self.seen: dict[int, deque[Array]] = {}
        self.watch_from = {
            attacker_group: min(firsts)
            for attacker_group, group in enumerate(setup.scenario.attackers)
            if (firsts := [entry.rounds.first for entry in group.schedule if entry.informed])
        }

    def as_sent(self, round_: int, arrivals: Sequence[Arrival]) -> list[Sent]:
        """In a synchronous round all is seen first; otherwise only what arrived before."""
        watchers = [attacker_group for attacker_group, first in self.watch_from.items() if first <= round_]
        synchronous = self.protocol.synchronous
        if synchronous:
            for arrival in arrivals if watchers else ():
                self._watch(watchers, arrival)
        sent = []
        for arrival in arrivals:
            if watchers and not synchronous:
                self._watch(watchers, arrival)
            honest = arrival.job.entry is None
            sent.append(Sent(arrival.upload) if honest else self._forge(round_, arrival, arrivals))
        return sent

    def close_round(self) -> None:
        if self.protocol.synchronous:
            self.seen = {}

    def _watch(self, watchers: list[int], arrival: Arrival) -> None:
        update, job = arrival.upload[: self.size], arrival.job
        for attacker_group in watchers:
            omniscient = self.setup.scenario.attackers[attacker_group].knowledge == "omniscient"
            visible = job.entry is None if omniscient else self._attacker_group(arrival) == attacker_group
            if visible and np.isfinite(update).all():
                self.seen.setdefault(attacker_group, deque(maxlen=self.memory)).append(update.copy())

    def _forge(self, round_: int, arrival: Arrival, arrivals: Sequence[Arrival]) -> Sent:
        job, forged = arrival.job, torch.tensor(arrival.upload)
        assert job.entry is not None
        view, seen = self._view(round_, arrival, arrivals), self.seen.get(self._attacker_group(arrival), ())
        attacks = self.setup.entry_of(job.client, job.entry).attacks_at(job.progress)
        acted = []
        for attack in attacks:
            honest = forged[: self.size]
            update: Tensor | None = None
            if not isinstance(attack, InformedAttack):
                update = attack.rewrite(honest.clone(), view)
            else:
                if len(seen) >= attack.fewest_seen:
                    update = attack.forge(torch.from_numpy(np.stack(list(seen))), view)
                if update is None:
                    continue
            honest[:] = checked_like(honest, update, f"the attack {attack.kind}")
            acted.append(attack.kind)
        return Sent(forged.numpy(), "+".join(acted) or None, len(acted) < len(attacks))

    def _view(self, round_: int, arrival: Arrival, arrivals: Sequence[Arrival]) -> UploadView:
        scenario, population = self.setup.scenario, self.setup.population
        job, attacker_group, count = arrival.job, self._attacker_group(arrival), self.protocol.updates_a_round
        assert job.entry is not None
        if self.protocol.synchronous and scenario.attackers[attacker_group].knowledge != "own":
            attackers = sum(self._attacker_group(a) == attacker_group and a.job.entry is not None for a in arrivals)
        else:
            expected = round(count * len(population.members(attacker_group)) / len(population))
            attackers = self.setup.entry_of(job.client, job.entry).per_round or max(1, expected)

        share = 1 / count
        if scenario.server.weights == "examples":
            own = int(population.sizes[job.client])
            share = own / (own + (count - 1) * len(population.rows) / len(population))
        rate = scenario.server.lr if scenario.server.optimizer == "sgd" else 1.0
        leverage = share * (rate or 0) * self.protocol.damping(round_ - job.dispatched_round)
        rng = stream(scenario.seed, "rewrite", job.client, job.number)
        omniscient = scenario.attackers[attacker_group].knowledge == "omniscient"
        return UploadView(rng, count, attackers, leverage, omniscient)

    def _attacker_group(self, arrival: Arrival) -> int:
        return int(self.setup.population.attacker_group[arrival.job.client])

    def snapshot(self) -> State:
        return self.seen

    def restore(self, state: State) -> None:
        self.seen = state
