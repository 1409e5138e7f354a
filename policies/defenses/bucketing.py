from typing import ClassVar

import torch
from torch import Tensor

from fedray.core.settings import Count
from fedray.core.updates import Updates
from fedray.policies.defenses.base import Context, Stage


class Bucketing(Stage):
    """Shuffle the updates and average them in groups, which reduces heterogeneity.

    Put a rule after it, with the same f. Karimireddy et al., "Byzantine-Robust Learning on
    Heterogeneous Datasets via Bucketing".
    """

    kind: str = "bucketing"
    compares: ClassVar[bool] = True
    size: Count = 2

    def group(self, updates: Updates, context: Context) -> Tensor:
        return torch.from_numpy(context.rng.permutation(len(updates)) // self.size).to(
            updates.clients
        )

    def survivors(self, count: int) -> int:
        return -(-count // self.size)
