import torch
from torch import Tensor

from fedray.core import geometry
from fedray.core.settings import Whole
from fedray.core.updates import Updates
from fedray.policies.defenses.base import Context, Stage
from fedray.policies.defenses.krum import krum_scores


class Bulyan(Stage):
    """Pick n - 2f updates by repeated Krum. Per coordinate, average the n - 4f picked values that
    lie closest to their median.

    El Mhamdi et al., "The Hidden Vulnerability of Distributed Learning in Byzantium".
    """

    kind: str = "bulyan"
    f: Whole = 1
    """How many of a round's updates may be malicious."""

    def keep(self, updates: Updates, context: Context) -> Tensor:
        distances = geometry.squared_distances(updates.rows).cpu()
        left = torch.ones(len(updates), dtype=torch.bool)
        for remaining in range(len(updates), 2 * self.f, -1):
            scores = krum_scores(distances[left][:, left], max(1, remaining - self.f - 2))
            left[left.nonzero()[scores.argmin()]] = False
        return ~left

    def aggregate(self, updates: Updates, context: Context) -> Tensor:
        count = len(updates)

        def around_the_median(ranked: Tensor) -> Tensor:
            values = ranked.double()
            median = (values[:, (count - 1) // 2] + values[:, count // 2]) / 2
            closest = (values - median[:, None]).abs().argsort(dim=1, stable=True)
            return values.gather(1, closest[:, : count - 2 * self.f]).mean(dim=1)

        return geometry.by_rank(updates.rows, around_the_median)

    def needs(self) -> tuple[int, str]:
        return 4 * self.f + 3, "n >= 4f+3"
