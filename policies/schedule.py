"""When a group of attackers does what."""

from collections.abc import Sequence
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from fedray.core.settings import Count, Settings
from fedray.core.windows import Rounds, Window
from fedray.policies.attack import AnyAttack


def _listed(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


class Entry(Settings):
    """One line of a schedule. It is matched against the round that is open at dispatch."""

    rounds: Rounds = Window()
    every: Count = 1
    """Only every so many rounds, counted from the window's first."""
    attack: Annotated[
        list[AnyAttack],
        Field(min_length=1),
        BeforeValidator(_listed, json_schema_input_type=list[AnyAttack] | AnyAttack),
    ]
    """One attack, or a list whose hooks apply in order."""

    def covers(self, round_: int) -> bool:
        return round_ in self.rounds and (round_ - self.rounds.first) % self.every == 0

    @property
    def label(self) -> str:
        return "+".join(attack.kind for attack in self.attack)


def first_match(schedule: Sequence[Entry], round_: int) -> int | None:
    return next((index for index, entry in enumerate(schedule) if entry.covers(round_)), None)
