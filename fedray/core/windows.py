"""Windows of rounds or of virtual seconds, written `20-60`, `61-`, `-10` or `7`."""

import re
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import PlainSerializer, PlainValidator, WithJsonSchema

from fedray.core.errors import InputError


@dataclass(frozen=True)
class Window:
    """A range that includes both ends."""

    first: int = 1
    last: int | None = None

    def __contains__(self, moment: float) -> bool:
        return self.first <= moment and (self.last is None or moment <= self.last)

    def covers(self, other: "Window") -> bool:
        ends_inside = self.last is None or (other.last is not None and other.last <= self.last)
        return other.first >= self.first and ends_inside

    def __str__(self) -> str:
        return f"{self.first}-{'' if self.last is None else self.last}"


def parse_window(text: Any, earliest: int) -> Window:
    if isinstance(text, Window):
        return text
    match = re.fullmatch(r"\s*(\d{1,12})?\s*([-\u2013])?\s*(\d{1,12})?\s*", str(text))
    if not match or not (match[1] or match[3]) or (match[3] and not match[2]):
        raise InputError(f"{text!r} is not a window. Write it as 20-60, 61-, -10 or 7.")
    first = int(match[1] or earliest)
    last = first if not match[2] else int(match[3]) if match[3] else None
    if first < earliest:
        raise InputError("rounds are counted from 1.")
    if last is not None and last < first:
        raise InputError(f"the window {text} ends before it starts.")
    return Window(first, last)


Rounds = Annotated[
    Window,
    PlainValidator(lambda text: parse_window(text, earliest=1)),
    PlainSerializer(str),
    WithJsonSchema({"type": ["string", "integer"], "examples": ["20-60", "61-"]}),
]
Times = Annotated[
    Window,
    PlainValidator(lambda text: parse_window(text, earliest=0)),
    PlainSerializer(str),
    WithJsonSchema({"type": ["string", "integer"], "examples": ["600-1800"]}),
]
