"""What the parameter server hands to whoever keeps the run folder."""

from dataclasses import dataclass

from fedray.core.arrays import Array
from fedray.engine.records import RoundRecord, UpdateRecord
from fedray.runs.checkpoint import Packed
from fedray.tasks.task import Metrics


@dataclass
class Ending:
    final: Metrics
    tensors: dict[str, Array]
    exports: dict[str, Array]
    diverged: str | None


@dataclass
class Progress:
    """The rounds that ended since the last report."""

    rounds: list[RoundRecord]
    updates: list[UpdateRecord]
    detection: dict[str, float | None]
    checkpoint: Packed | None = None
    """The state after the last of these rounds."""
    ending: Ending | None = None
