"""The state of the attackers' schedules: which entry applies to a job, and who is forced in."""

from collections.abc import Callable, Mapping, Sequence

from fedray.config.setup import Setup
from fedray.core.arrays import State
from fedray.core.records import UpdateRecord
from fedray.core.streams import stream


class AttackScheduler:
    def __init__(self, setup: Setup) -> None:
        self.setup, self.groups = setup, setup.scenario.attackers
        self.started: set[tuple[int, int]] = set()
        self.stopped: set[tuple[int, int]] = set()
        self.rejected_in: dict[int, int] = {}
        """By group, the last round in which one of its attacked updates was rejected."""

    def open_round(self, round_: int, metrics: Callable[[], Mapping[str, float]]) -> None:
        """`metrics` waits for the latest evaluation, so it is called only if that can matter."""
        for index, group in enumerate(self.groups):
            for place, entry in enumerate(group.schedule):
                key, start, stop = (index, place), entry.start_when, entry.stop_when
                if round_ not in entry.rounds or key in self.stopped:
                    continue
                if key not in self.started and (start is None or start.holds(metrics())):
                    self.started.add(key)
                if key in self.started and stop is not None and stop.holds(metrics()):
                    self.stopped.add(key)

    def close_round(self, updates: Sequence[UpdateRecord]) -> None:
        for update in updates:
            if update.attack is not None and update.rejected_by is not None:
                group = int(self.setup.population.attacker_group[update.client])
                self.rejected_in[group] = update.round

    def entry_for(
        self, index: int, client: int, number: int, round_: int, now: float
    ) -> int | None:
        for place in self._matching(index, round_, now):
            chance = self.groups[index].schedule[place].probability
            seed = self.setup.scenario.seed
            if chance == 1 or stream(seed, "chance", client, number, place).random() < chance:
                return place
        return None

    def quotas(self, round_: int, now: float) -> dict[int, int]:
        """By group, how many are forced into this round."""
        quotas = {}
        for index, group in enumerate(self.groups):
            for place in self._matching(index, round_, now)[:1]:
                if (count := group.schedule[place].per_round) and round_ >= group.joins:
                    quotas[index] = count
        return quotas

    def _matching(self, index: int, round_: int, now: float) -> list[int]:
        quiet_for = round_ - self.rejected_in.get(index, -(2**62))
        return [
            place
            for place, entry in enumerate(self.groups[index].schedule)
            if entry.covers(round_, now)
            and (index, place) in self.started
            and (index, place) not in self.stopped
            and quiet_for > entry.lie_low
        ]

    def snapshot(self) -> State:
        return {"started": self.started, "stopped": self.stopped, "rejected_in": self.rejected_in}

    def restore(self, state: State) -> None:
        self.started, self.stopped = state["started"], state["stopped"]
        self.rejected_in = state["rejected_in"]
