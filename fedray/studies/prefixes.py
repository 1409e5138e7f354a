"""Finding the first rounds that several runs have in common, so that they are computed once."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from fedray.config.scenario import Scenario
from fedray.config.setup import Setup
from fedray.runs.key import RunKey, run_key


@dataclass(frozen=True, eq=False)
class Prefix:
    """The first `rounds` rounds of the run with the index `run`, which other runs share."""

    rounds: int
    run: int
    name: str
    depth: int
    parent: "Prefix | None" = field(repr=False)


@dataclass(eq=False)
class _Branch:
    """The runs whose rounds have been the same so far."""

    key: RunKey | None
    parent: Prefix | None
    runs: set[int]


def twin_key(setup: Setup) -> RunKey:
    """Equal for runs that differ only in their attacks."""
    return run_key(setup, setup.scenario.rounds, attack_rounds=0)


def is_clean(setup: Setup) -> bool:
    return run_key(setup, setup.scenario.rounds) == twin_key(setup)


def plan_prefixes(
    setups: Sequence[Setup], fork_after: int = 0
) -> tuple[list[Prefix], dict[int, Prefix]]:
    """Return the prefixes, parents first, and for each run the prefix that it forks from.

    A run's key is computed only in the rounds in which one of its attacks or stages begins. Every
    run gets a prefix that ends after the round `fork_after`, even if no other shares it.
    """
    beginning = defaultdict(list)
    for run, setup in enumerate(setups):
        for start in _starts(setup.scenario) | {1, fork_after + 1}:
            if start == 1 or start < setup.scenario.rounds:
                beginning[start].append(run)
    prefixes: list[Prefix] = []

    def fork(branch: _Branch, rounds: int, run: int) -> None:
        if branch.key and rounds > (branch.parent.rounds if branch.parent else 0):
            depth = branch.parent.depth + 1 if branch.parent else 0
            name = f"{branch.key.name}-{rounds}"
            branch.parent = Prefix(rounds, run, name, depth, branch.parent)
            prefixes.append(branch.parent)

    everyone = _Branch(None, None, set(range(len(setups))))
    branch_of = dict.fromkeys(everyone.runs, everyone)
    for round_ in sorted(beginning):
        leaving: dict[_Branch, dict[RunKey, set[int]]] = defaultdict(lambda: defaultdict(set))
        for run in beginning[round_]:
            if round_ == fork_after + 1:
                fork(branch_of[run], fork_after, run)
            if (key := run_key(setups[run], round_)) != branch_of[run].key:
                leaving[branch_of[run]][key].add(run)
        for branch, runs_by_key in leaving.items():
            first = next(iter(runs_by_key.values()))
            if len(first) < len(branch.runs):
                fork(branch, round_ - 1, min(first))
            for key, runs in runs_by_key.items():
                branch.runs -= runs
                branch_of |= dict.fromkeys(runs, _Branch(key, branch.parent, runs))
    for branch in dict.fromkeys(branch_of.values()):
        if len(branch.runs) > 1:
            fork(branch, setups[run := min(branch.runs)].scenario.rounds - 1, run)
    return prefixes, {run: branch.parent for run, branch in branch_of.items() if branch.parent}


def _starts(scenario: Scenario) -> set[int]:
    entries = [entry for group in scenario.attackers for entry in group.schedule]
    return {entry.rounds.first for entry in entries} | {s.rounds.first for s in scenario.defense}
