"""The log records of a run's rounds and updates."""

from typing import Any, NamedTuple

REJECTED_ALL = "rejected every update"
"""How the reason for a skipped round ends, after a filter's name."""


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
    id: int
    logged: dict[str, float] | None
    """What stages have logged of this update, as STAGE.name."""


RoundRecord = dict[str, Any]
"""ROUND_FIELDS, what stages logged as STAGE.name, and the metrics if the round was evaluated."""

ROUND_FIELDS = frozenset(
    {"round", "virtual_time", "staleness", "skipped", "bytes_up", "bytes_down"}
    | {"updates", "attacked", "rejected", "dropped", "late", "fell_back"}
)
