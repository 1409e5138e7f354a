"""The interface of an attack."""

from dataclasses import dataclass
from typing import Annotated, ClassVar

import numpy as np
from torch import Tensor

from fedray.core.kinds import Family, Kind
from fedray.core.updates import Payload
from fedray.tasks.task import Trigger

ATTACKS = Family("attacks", "attack")


@dataclass(frozen=True)
class LocalView:
    """What an attacker has while it trains."""

    rng: np.random.Generator
    classes: int
    trigger: Trigger | None


@dataclass(frozen=True)
class UploadView:
    """What an attacker has when it uploads."""

    rng: np.random.Generator


class Attack(Kind):
    """Override one or more hooks. None may change its arguments in place."""

    family: ClassVar[Family] = ATTACKS
    only_for: ClassVar[Payload | None] = None
    needs_backdoor: ClassVar[bool] = False

    def poison(self, inputs: Tensor, labels: Tensor, view: LocalView) -> tuple[Tensor, Tensor]:
        """The batch to train on in place of this one, of the same size."""
        return inputs, labels

    def rewrite(self, update: Tensor, view: UploadView) -> Tensor:
        """The vector to upload in place of this one."""
        return update

    def overrides(self, hook: str) -> bool:
        return getattr(type(self), hook) is not getattr(Attack, hook)


AnyAttack = Annotated[Attack, ATTACKS]
