"""Attacks on uploads. Each sees only what its group's knowledge allows."""

from collections import defaultdict, deque
from collections.abc import Iterable, Sequence
from itertools import compress
from types import MappingProxyType
from typing import Any

import torch
from torch import Tensor

from fedray.config.setup import Setup
from fedray.core import geometry
from fedray.core.arrays import State
from fedray.core.jobs import Job, Upload
from fedray.core.records import UpdateRecord
from fedray.core.shapes import checked_like
from fedray.core.state import copy_state
from fedray.core.streams import stream
from fedray.engine.aggregation import Aggregator
from fedray.engine.defense_query import DefenseQuery
from fedray.policies.attacks.base import InformedAttack, UploadView

SHORTEST_MEMORY = 10
STACKED = object()


class UploadAttacks:
    def __init__(self, setup: Setup, size: int, aggregator: Aggregator) -> None:
        """The first `size` values of an upload are the update."""
        self.setup, self.size, self.aggregator = setup, size, aggregator
        self.states: dict[int, State] = {}
        self.outcomes: dict[int, dict[int, bool]] = {}
        """By group and client, whether the last attacked update passed. The latest comes last."""
        self.protocol = setup.scenario.protocol
        self.memory = max(SHORTEST_MEMORY, self.protocol.updates_a_round)
        self.seen: dict[int, deque[tuple[int, Tensor]]] = {}
        """By attacker group, the latest updates that it may work from, with their senders."""
        self.notes: defaultdict[int, dict[Any, Any]] = defaultdict(dict)
        """By group, what has been computed from those updates since they last changed."""
        self.watch_from = {
            index: min(firsts)
            for index, group in enumerate(setup.scenario.attackers)
            if (firsts := [entry.rounds.first for entry in group.schedule if entry.informed])
        }

    def rewrite(self, round_: int, uploads: Sequence[Upload], rows: Tensor) -> None:
        """In place. Under sync the attackers see all uploads first, otherwise only earlier ones.

        `rows` is the matrix of the uploads' values.
        """
        watchers = [group for group, first in self.watch_from.items() if first <= round_]
        synchronous, finite = self.protocol.synchronous, [False] * len(uploads)
        if watchers:
            finite = geometry.norms(rows[:, : self.size]).isfinite().cpu().tolist()
        for upload in compress(uploads, finite) if synchronous else ():
            self._watch(watchers, upload)
        for upload, visible in zip(uploads, finite, strict=True):
            if visible and not synchronous:
                self._watch(watchers, upload)
            if upload.job.entry is not None:
                self._attack(upload, self._view(round_, upload, uploads))

    def close_round(self, updates: Sequence[UpdateRecord]) -> None:
        self.notes.clear()
        if self.protocol.synchronous:
            self.seen = {}
        for update in updates if self.states else ():
            if update.attack is not None:
                group = int(self.setup.population.attacker_group[update.client])
                outcomes = self.outcomes.setdefault(group, {})
                outcomes.pop(update.client, None)
                outcomes[update.client] = update.rejected_by is None

    def _watch(self, watchers: list[int], upload: Upload) -> None:
        update, job = upload.values[: self.size], upload.job
        for group in watchers:
            omniscient = self.setup.scenario.attackers[group].knowledge == "omniscient"
            visible = job.entry is None if omniscient else self._group_of(job) == group
            if visible:
                seen = self.seen.setdefault(group, deque(maxlen=self.memory))
                seen.append((job.client, update.clone()))
                self.notes.pop(group, None)

    def _attack(self, upload: Upload, view: UploadView) -> None:
        job, update = upload.job, upload.values[: self.size]
        attacks, seen = self.setup.attacks_of(job), self.seen.get(self._group_of(job), ())
        acted = []
        for attack in attacks:
            forged: Tensor | None = None
            if not isinstance(attack, InformedAttack):
                forged = attack.rewrite(update.clone(), view)
            else:
                if len(seen) >= attack.fewest_seen:
                    forged = attack.forge(_stacked(seen, view.notes), view)
                if forged is None:
                    continue
            update[:] = checked_like(update, forged, f"the attack {attack.kind}")
            acted.append(attack.kind)
        upload.attack, upload.fell_back = "+".join(acted) or None, len(acted) < len(attacks)
        if view.state:
            # This refuses at once what a checkpoint could not restore.
            kept = copy_state(view.state, "an attack's `view.state`")
            self.states[self._group_of(job)] = kept

    def _view(self, round_: int, upload: Upload, uploads: Sequence[Upload]) -> UploadView:
        scenario, population, job = self.setup.scenario, self.setup.population, upload.job
        group, count = self._group_of(job), self.protocol.updates_a_round
        knowledge = scenario.attackers[group].knowledge
        assert job.entry is not None
        if self.protocol.synchronous and knowledge != "own":
            attacked = (one.job for one in uploads if one.job.entry is not None)
            attackers = sum(self._group_of(other) == group for other in attacked)
        else:
            expected = round(count * len(population.members(group)) / len(population))
            attackers = self.setup.entry_of(job.client, job.entry).per_round or max(1, expected)
        share = 1 / count
        if scenario.server.weights == "examples":
            share = job.rows / (job.rows + (count - 1) * len(population.rows) / len(population))
        rate = scenario.server.lr if scenario.server.optimizer == "sgd" else 1.0
        leverage = share * (rate or 0) * self.protocol.damping(round_ - job.dispatched_round)
        rng = stream(scenario.seed, "rewrite", job.client, job.number)
        outcomes = self.outcomes.get(group, {})
        knows_defense = scenario.attackers[group].knows_defense
        return UploadView(
            rng,
            count,
            attackers,
            leverage,
            omniscient=knowledge == "omniscient",
            notes=self.notes[group],
            round=round_,
            client=job.client,
            staleness=round_ - job.dispatched_round,
            state=self.states.setdefault(group, {}),
            accepted=next(reversed(outcomes.values()), None),
            outcomes=MappingProxyType(outcomes),
            senders=[client for client, _ in self.seen.get(group, ())],
            classes=len(self.setup.task.classes),
            _download=self.aggregator.models.versions[job.version][: self.size],
            _update=upload.values[: self.size],
            _query=DefenseQuery(self.aggregator, upload) if knows_defense else None,
        )

    def _group_of(self, job: Job) -> int:
        return int(self.setup.population.attacker_group[job.client])

    def snapshot(self) -> State:
        return {"seen": self.seen, "states": self.states, "outcomes": self.outcomes}

    def restore(self, state: State) -> None:
        self.seen, self.states, self.outcomes = state["seen"], state["states"], state["outcomes"]


def _stacked(seen: Iterable[tuple[int, Tensor]], notes: dict[Any, Any]) -> Tensor:
    """Once for the group, unless an attack has changed it in place."""
    if STACKED not in notes or notes[STACKED]._version:
        notes[STACKED] = torch.stack([update for _, update in seen])
    stacked: Tensor = notes[STACKED]
    return stacked
