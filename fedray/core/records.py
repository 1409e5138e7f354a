"""What a run writes down about its rounds and updates."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple


class UpdateRecord(NamedTuple):
    round: int
    client: int
    dispatched_round: int
    dispatched_at: float
    arrived_at: float
    staleness: int
    norm: float
    loss: float
    attack: str | None
    fell_back: bool
    accepted: bool | None
    rejected_by: str | None
    loss_curve: list[float] | None


RoundRecord = dict[str, Any]
"""ROUND_FIELDS, and the task's metrics if the round was evaluated."""

ROUND_FIELDS = frozenset(
    {"round", "virtual_time", "staleness", "skipped", "bytes_up", "bytes_down"}
    | {"updates", "attacked", "rejected", "dropped", "late", "fell_back"}
)


@dataclass
class Detection:
    """Over the updates of rounds in which a filter judged. Attacked updates are the positives."""

    true_positives: int = 0
    false_negatives: int = 0
    false_positives: int = 0
    passed: int = 0

    def count(self, records: Sequence[UpdateRecord]) -> None:
        for record in records:
            if record.attack is not None:
                self.true_positives += not record.accepted
                self.false_negatives += bool(record.accepted)
            else:
                self.false_positives += not record.accepted
                self.passed += bool(record.accepted)

    def rates(self) -> dict[str, float | None]:
        """A rate with nothing under its fraction bar is None, not 0."""

        def share(part: int, rest: int) -> float | None:
            return part / (part + rest) if part + rest else None

        return {
            "precision": share(self.true_positives, self.false_positives),
            "recall": share(self.true_positives, self.false_negatives),
            "false_positive_rate": share(self.false_positives, self.passed),
        }
