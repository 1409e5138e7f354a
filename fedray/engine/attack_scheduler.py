"""The attackers' schedules as they unfold: which entry applies to a job, and who is forced in."""

from collections.abc import Mapping, Sequence

from fedray.core.arrays import State
from fedray.core.streams import stream
from fedray.core.records import UpdateRecord
from fedray.config.setup import Setup


class AttackScheduler:
    def __init__(self, setup: Setup) -> None:
        self.setup, self.attacker_groups = setup, setup.scenario.attackers
        self.started: set[tuple[int, int]] = set()
        self.stopped: set[tuple[int, int]] = set()
        self.rejected_in: dict[int, int] = {}
        """By group, the last round in which one of its attacked updates was rejected."""

    def open_round(self, round_: int, metrics: Mapping[str, float]) -> None:
        for attacker_group, group in enumerate(self.attacker_groups):
            for place, entry in enumerate(group.schedule):
                if round_ not in entry.rounds:
                    continue
                if entry.start_when is None or entry.start_when.holds(metrics):
                    self.started.add((attacker_group, place))
                if (
                    (attacker_group, place) in self.started
                    and entry.stop_when
                    and entry.stop_when.holds(metrics)
                ):
                    self.stopped.add((attacker_group, place))

    def close_round(self, updates: Sequence[UpdateRecord]) -> None:
        for update in updates:
            if update.attack is not None and update.rejected_by is not None:
                self.rejected_in[int(self.setup.population.attacker_group[update.client])] = update.round

    def entry_for(self, attacker_group: int, client: int, number: int, round_: int, now: float) -> int | None:
        for place in self._matching(attacker_group, round_, now):
            chance = self.attacker_groups[attacker_group].schedule[place].probability
            seed = self.setup.scenario.seed
            if chance == 1 or stream(seed, "chance", client, number, place).random() < chance:
                return place
        return None

    def quotas(self, round_: int, now: float) -> dict[int, int]:
        """By group, how many are forced into this round."""
        quotas = {}
        for attacker_group, group in enumerate(self.attacker_groups):
            for place in self._matching(attacker_group, round_, now)[:1]:
                if (count := group.schedule[place].per_round) and round_ >= group.joins:
                    quotas[attacker_group] = count
        return quotas

    def _matching(self, attacker_group: int, round_: int, now: float) -> list[int]:
        quiet_for = round_ - self.rejected_in.get(attacker_group, -(2**62))
        return [
            place
            for place, entry in enumerate(self.attacker_groups[attacker_group].schedule)
            if entry.covers(round_, now)
            and (attacker_group, place) in self.started
            and (attacker_group, place) not in self.stopped
            and quiet_for > entry.lie_low
        ]

    def snapshot(self) -> State:
        parts = self.started, self.stopped, self.rejected_in.items()
        return dict(zip(("started", "stopped", "rejected_in"), map(sorted, parts), strict=True))

    def restore(self, state: State) -> None:
        self.started, self.stopped = (set(map(tuple, state[key])) for key in ("started", "stopped"))
        self.rejected_in = dict(state["rejected_in"])
