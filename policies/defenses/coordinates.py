"""Aggregators that treat each coordinate by itself."""

from typing import ClassVar

from torch import Tensor

from fedray.core import geometry
from fedray.core.settings import Whole
from fedray.core.updates import Updates
from fedray.policies.defenses.base import Context, Stage


class Mean(Stage):
    """The mean, weighted as `server.weights` says. It is the default aggregator."""

    kind: str = "mean"
    is_mean: ClassVar[bool] = True

    def aggregate(self, updates: Updates, context: Context) -> Tensor:
        return geometry.mean(updates.rows, updates.weights)


class Median(Stage):
    """Each coordinate's median; with an even count, the mean of the two middle values.

    Yin et al., "Byzantine-Robust Distributed Learning: Towards Optimal Statistical Rates".
    """

    kind: str = "median"
    compares: ClassVar[bool] = True
    f: Whole = 0
    """How many updates may be malicious. It only sets the condition n > 2f."""

    def aggregate(self, updates: Updates, context: Context) -> Tensor:
        return geometry.median(updates.rows)

    def needs(self) -> tuple[int, str]:
        return 2 * self.f + 1, "n > 2f"

    def tolerates(self, count: int) -> int:
        return (count - 1) // 2


class TrimmedMean(Median):
    """Per coordinate, drop the f lowest and the f highest values and average the rest.

    Yin et al., "Byzantine-Robust Distributed Learning: Towards Optimal Statistical Rates".
    """

    kind: str = "trimmed_mean"
    f: Whole = 1
    """How many values to drop at each end."""

    def aggregate(self, updates: Updates, context: Context) -> Tensor:
        return geometry.trimmed_mean(updates.rows, self.f)

    def tolerates(self, count: int) -> int:
        return self.f
