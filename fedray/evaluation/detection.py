"""How well the filters tell attacked updates from honest ones."""

from collections.abc import Sequence
from dataclasses import dataclass

from fedray.core.records import UpdateRecord


@dataclass
class Detection:
    """Over the updates of rounds in which a filter ran. Attacked updates are the positives."""

    true_positives: int = 0
    false_negatives: int = 0
    false_positives: int = 0
    true_negatives: int = 0

    def count(self, records: Sequence[UpdateRecord]) -> None:
        for record in records:
            if record.attack is not None:
                self.true_positives += not record.accepted
                self.false_negatives += bool(record.accepted)
            else:
                self.false_positives += not record.accepted
                self.true_negatives += bool(record.accepted)

    def rates(self) -> dict[str, float | None]:
        """A rate whose denominator is 0 is None."""

        def share(part: int, rest: int) -> float | None:
            return part / (part + rest) if part + rest else None

        return {
            "precision": share(self.true_positives, self.false_positives),
            "recall": share(self.true_positives, self.false_negatives),
            "false_positive_rate": share(self.false_positives, self.true_negatives),
        }
