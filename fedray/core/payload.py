"""What an upload consists of."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from torch import Tensor

PayloadKind = Literal["weights", "logits"]
"""The name of a payload's first part, which goes through the defense chain."""
VARIATES = "control variates"
"""The part that a client algorithm adds, in both directions."""


@dataclass(frozen=True)
class Payload:
    """Named parts that lie end to end in one float32 vector. All count in the traffic."""

    sizes: Mapping[str, int]

    @cached_property
    def size(self) -> int:
        return sum(self.sizes.values())

    def split(self, values: Tensor) -> dict[str, Tensor]:
        """Views along the last axis."""
        if len(self.sizes) == 1:
            return dict.fromkeys(self.sizes, values)
        return dict(zip(self.sizes, values.split([*self.sizes.values()], dim=-1), strict=True))

    def __str__(self) -> str:
        return " and ".join(f"{size:,} {name}" for name, size in self.sizes.items())
