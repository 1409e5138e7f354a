"""Whether a run's figures mean what they seem to: did its attacks act, and did its rules run?"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from fedray.core.records import REJECTED_ALL, RoundRecord
from fedray.core.windows import parse_window

NOT_ATTACKED = "no update attacked"


def counts(rounds: Sequence[RoundRecord]) -> dict[str, int]:
    return {
        "skipped_rounds": sum("skipped" in record for record in rounds),
        "attacked_updates": sum(record["attacked"] for record in rounds),
        "fell_back": sum(record["fell_back"] for record in rounds),
    }


def caveat(
    scenario: Mapping[str, Any],
    rounds: Sequence[RoundRecord],
    attacks: Iterable[str],
    best_round: float | None = None,
) -> str | None:
    """The reason why a finished run's figures would mislead, if there is one.

    `attacks` are the values of the log's `attack` column.
    """
    attack = _idle_attack(scenario, attacks)
    first_attacked = next((record["round"] for record in rounds if record["attacked"]), 0)
    if best_round and best_round < first_attacked:
        return "best round precedes the attack"
    if len(rounds) < scenario["rounds"]:
        # It diverged, which is a result in itself, whatever was still to come.
        return attack if attack == NOT_ATTACKED else None
    return _idle_defense(scenario, rounds) or attack


def _idle_defense(scenario: Mapping[str, Any], rounds: Sequence[RoundRecord]) -> str | None:
    windows = {one["name"]: parse_window(one["rounds"], 1) for one in scenario["defense"]}
    for name, window in (windows or {"aggregation": parse_window("1-", 1)}).items():
        reasons = [record.get("skipped") for record in rounds if record["round"] in window]
        if not reasons:
            return f"{name} never ran"
        # A filter that rejects every update has run.
        skipped = [reason for reason in reasons if reason and REJECTED_ALL not in reason]
        if 2 * len(skipped) > len(reasons):
            lacking = [other for other in windows if skipped[0].startswith(f"{other} needs")]
            return f"{[*lacking, name][0]} mostly skipped"
    return "model never updated" if all("skipped" in record for record in rounds) else None


def _idle_attack(scenario: Mapping[str, Any], attacks: Iterable[str]) -> str | None:
    acted = {kind for names in attacks for kind in names.split("+")}
    planned = [
        attack["kind"]
        for group in scenario["attackers"]
        if any(value for key, value in group["clients"].items() if key != "min_rows")
        for entry in group["schedule"]
        for attack in entry["attack"]
    ]
    if idle := [kind for kind in planned if kind not in acted]:
        return f"{idle[0]} never acted" if acted else NOT_ATTACKED
    return None
