from typing import ClassVar

import torch
from torch import Tensor

from fedray.core.payload import PayloadKind
from fedray.core.settings import Count
from fedray.core.updates import Updates
from fedray.policies.defenses.base import Context, Stage


class Rlr(Stage):
    """Reverse the aggregate in each coordinate where |the sum of the updates' signs| < theta.

    Ozdayi et al., "Defending against Backdoors in Federated Learning with Robust Learning Rate".
    """

    kind: str = "rlr"
    only_for: ClassVar[PayloadKind | None] = "weights"
    compares: ClassVar[bool] = True
    theta: Count = 4
    """The paper's value for 10 updates per round."""

    def adjust(self, aggregate: Tensor, updates: Updates, context: Context) -> Tensor:
        votes = torch.zeros_like(aggregate)
        for row in updates.rows:
            votes += row.sign()
        return torch.where(votes.abs() >= self.theta, aggregate, -aggregate)

    def needs(self) -> tuple[int, str]:
        return self.theta, "n >= theta"
