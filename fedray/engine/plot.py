"""The attackers' schedules as they unfold: which entry applies to a job, and who is forced in."""

from collections.abc import Mapping, Sequence

from fedray.core.arrays import State
from fedray.core.streams import stream
from fedray.engine.records import UpdateRecord
from fedray.engine.setup import Setup


class Plot:
    def __init__(self, setup: Setup) -> None:
        self.setup, self.gangs = setup, setup.scenario.attackers
        self.started: set[tuple[int, int]] = set()
        self.stopped: set[tuple[int, int]] = set()
        self.rejected_in: dict[int, int] = {}
        """By group, the last round in which one of its attacked updates was rejected."""

    def open_round(self, round_: int, metrics: Mapping[str, float]) -> None:
        for gang, group in enumerate(self.gangs):
            for place, entry in enumerate(group.schedule):
                if round_ not in entry.rounds:
                    continue
                if entry.start_when is None or entry.start_when.holds(metrics):
                    self.started.add((gang, place))
                if (
                    (gang, place) in self.started
                    and entry.stop_when
                    and entry.stop_when.holds(metrics)
                ):
                    self.stopped.add((gang, place))

    def close_round(self, updates: Sequence[UpdateRecord]) -> None:
        for update in updates:
            if update.attack is not None and update.rejected_by is not None:
                self.rejected_in[int(self.setup.population.gang[update.client])] = update.round

    def entry_for(self, gang: int, client: int, number: int, round_: int, now: float) -> int | None:
        for place in self._matching(gang, round_, now):
            chance = self.gangs[gang].schedule[place].probability
            seed = self.setup.scenario.seed
            if chance == 1 or stream(seed, "chance", client, number, place).random() < chance:
                return place
        return None

    def quotas(self, round_: int, now: float) -> dict[int, int]:
        """By group, how many are forced into this round."""
        quotas = {}
        for gang, group in enumerate(self.gangs):
            for place in self._matching(gang, round_, now)[:1]:
                if (count := group.schedule[place].per_round) and round_ >= group.joins:
                    quotas[gang] = count
        return quotas

    def _matching(self, gang: int, round_: int, now: float) -> list[int]:
        quiet_for = round_ - self.rejected_in.get(gang, -(2**62))
        return [
            place
            for place, entry in enumerate(self.gangs[gang].schedule)
            if entry.covers(round_, now)
            and (gang, place) in self.started
            and (gang, place) not in self.stopped
            and quiet_for > entry.lie_low
        ]

    def snapshot(self) -> State:
        parts = self.started, self.stopped, self.rejected_in.items()
        return dict(zip(("started", "stopped", "rejected_in"), map(sorted, parts), strict=True))

    def restore(self, state: State) -> None:
        self.started, self.stopped = (set(map(tuple, state[key])) for key in ("started", "stopped"))
        self.rejected_in = dict(state["rejected_in"])
