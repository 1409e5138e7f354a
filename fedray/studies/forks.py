"""Which cells go through the same rounds, so that those are computed once."""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from hashlib import sha256
from typing import Any

from fedray.engine.scenario import Scenario
from fedray.runs.writer import decisive


@dataclass(frozen=True)
class Prefix:
    """The first `rounds` rounds, which are the same in all of `cells`."""

    rounds: int
    cells: tuple[int, ...]
    parent: "Prefix | None"

    @property
    def name(self) -> str:
        return f"cell-{self.cells[0]}-round-{self.rounds}"

    @property
    def depth(self) -> int:
        return self.parent.depth + 1 if self.parent else 0


def history(scenario: Scenario, rounds: int, defense_rounds: int | None = None) -> str:
    """A digest of all that can act in the first rounds.

    Attacks act from their dispatch, and no job of a round is dispatched before the round opens.
    """
    content = decisive(scenario)
    content["defense"] = [
        dumped
        for stage, dumped in zip(scenario.defense, content["defense"], strict=True)
        if stage.rounds.first <= (defense_rounds or rounds)
    ]
    groups: list[dict[str, Any]] = []
    for group, dumped in zip(scenario.attackers, content["attackers"], strict=True):
        # By position, as pending jobs name their entry by it.
        begun = {
            place: dumped["schedule"][place]
            for place, entry in enumerate(group.schedule)
            if entry.rounds.first <= rounds
        }
        idle = {key: dumped[key] for key in ("clients", "joins")}
        groups.append(dumped | {"schedule": begun} if begun else idle)
    if not scenario.needs_surrogate(rounds):
        content["surrogate"] = None
    # Without a global model, metrics are over those who are no attackers, from the start.
    acting = any("schedule" in group or group["joins"] > 1 for group in groups)
    unseen = scenario.exchange.shares_model and not acting
    content["attackers"] = [] if unseen else groups
    return sha256(json.dumps(content).encode()).hexdigest()


def twin_key(scenario: Scenario) -> str:
    """Equal for runs that differ only in their attacks."""
    return history(scenario, 0, defense_rounds=scenario.rounds)


def is_clean(scenario: Scenario) -> bool:
    return history(scenario, scenario.rounds) == twin_key(scenario)


def plan_prefixes(scenarios: Sequence[Scenario]) -> list[Prefix]:
    """Parents come before their children."""
    return _branch(scenarios, range(len(scenarios)), 1, None)


def _branch(
    scenarios: Sequence[Scenario], cells: Sequence[int], round_: int, parent: Prefix | None
) -> list[Prefix]:
    alike = defaultdict(list)
    for cell in cells:
        alike[history(scenarios[cell], round_)].append(cell)
    prefixes = []
    for group in alike.values():
        last = scenarios[group[0]].rounds
        if len(group) < 2 or round_ >= last:
            continue
        starts = sorted({start for cell in group for start in _starts(scenarios[cell])})
        parting = next(
            (
                start
                for start in starts
                if round_ < start < last
                and len({history(scenarios[cell], start) for cell in group}) > 1
            ),
            last,
        )
        prefix = Prefix(parting - 1, tuple(group), parent)
        prefixes += [prefix, *_branch(scenarios, group, parting, prefix)]
    return prefixes


def _starts(scenario: Scenario) -> set[int]:
    entries = [entry for group in scenario.attackers for entry in group.schedule]
    return {entry.rounds.first for entry in entries} | {s.rounds.first for s in scenario.defense}
