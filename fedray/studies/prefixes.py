"""Which cells go through the same rounds, so that those are computed once."""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from hashlib import sha256
from typing import Any

from fedray.config.scenario import Scenario
from fedray.runs.writer import decisive


@dataclass(frozen=True, eq=False)
class Prefix:
    """The first `rounds` rounds of `cell`, which other cells go through too."""

    rounds: int
    cell: int
    depth: int
    parent: "Prefix | None" = field(repr=False)

    @property
    def name(self) -> str:
        return f"cell-{self.cell}-round-{self.rounds}"


@dataclass(eq=False)
class _Branch:
    """The cells whose rounds have been the same so far."""

    history: str
    parent: Prefix | None
    cells: set[int] = field(default_factory=set)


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
        idle = {key: dumped[key] for key in ("clients", "joins", "holds_share")}
        groups.append(dumped | {"schedule": begun} if begun else idle)
    if not scenario.needs_surrogate(rounds):
        content["surrogate"] = None
    # Without a global model, metrics are over those who are no attackers, from the start.
    acting = any("schedule" in group or group["joins"] > 1 for group in groups)
    # Attackers that hold no share change how the rows are dealt, even while they are idle.
    sharing = all(group.holds_share for group in scenario.attackers)
    unseen = scenario.exchange.shares_model and sharing and not acting
    content["attackers"] = [] if unseen else groups
    return sha256(json.dumps(content).encode()).hexdigest()


def twin_key(scenario: Scenario) -> str:
    """Equal for runs that differ only in their attacks."""
    return history(scenario, 0, defense_rounds=scenario.rounds)


def is_clean(scenario: Scenario) -> bool:
    return history(scenario, scenario.rounds) == twin_key(scenario)


def plan_prefixes(scenarios: Sequence[Scenario]) -> tuple[list[Prefix], dict[int, Prefix]]:
    """The prefixes, parents first, and by cell the one that it forks from.

    It goes through the rounds once, and looks at a cell only where something of its own begins.
    """
    beginning = defaultdict(list)
    for cell, scenario in enumerate(scenarios):
        for start in _starts(scenario) | {1}:
            if start == 1 or start < scenario.rounds:
                beginning[start].append(cell)
    prefixes: list[Prefix] = []

    def fork(branch: _Branch, rounds: int, cell: int) -> None:
        if len(branch.cells) > 1 and rounds > 0:
            depth = branch.parent.depth + 1 if branch.parent else 0
            branch.parent = Prefix(rounds, cell, depth, branch.parent)
            prefixes.append(branch.parent)

    everyone = _Branch("", None, set(range(len(scenarios))))
    branch_of = dict.fromkeys(everyone.cells, everyone)
    for round_ in sorted(beginning):
        leaving: dict[_Branch, dict[str, set[int]]] = defaultdict(lambda: defaultdict(set))
        for cell in beginning[round_]:
            if (new := history(scenarios[cell], round_)) != branch_of[cell].history:
                leaving[branch_of[cell]][new].add(cell)
        for branch, ways in leaving.items():
            first = next(iter(ways.values()))
            if len(first) < len(branch.cells):
                fork(branch, round_ - 1, min(first))
            for new, cells in ways.items():
                branch.cells -= cells
                branch_of |= dict.fromkeys(cells, _Branch(new, branch.parent, cells))
    for branch in dict.fromkeys(branch_of.values()):
        fork(branch, scenarios[cell := min(branch.cells)].rounds - 1, cell)
    return prefixes, {cell: one.parent for cell, one in branch_of.items() if one.parent}


def _starts(scenario: Scenario) -> set[int]:
    entries = [entry for group in scenario.attackers for entry in group.schedule]
    return {entry.rounds.first for entry in entries} | {s.rounds.first for s in scenario.defense}
