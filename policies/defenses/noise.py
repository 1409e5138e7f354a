from typing import Literal, Self

from pydantic import model_validator
from torch import Tensor

from fedray.core.errors import InputError
from fedray.core.settings import NonNegative
from fedray.core.streams import normal_like
from fedray.core.updates import Updates
from fedray.policies.stage import Context, Stage


class Noise(Stage):
    """Add Gaussian noise of deviation s to every coordinate: weak differential privacy.

    In the mean of n updates that leaves s / sqrt(n) with `to: update`, s / n with `to: sum`
    and s with `to: aggregate`. Noise on the sum is that of Sun et al., "Can You Really
    Backdoor Federated Learning?"
    """

    kind: str = "noise"
    sigma: NonNegative | None = None
    """s as a multiple of the bound of the `clip` before it."""
    std: NonNegative | None = None
    """s itself; 0.001 if neither this nor `sigma` is given."""
    to: Literal["update", "sum", "aggregate"] = "update"

    @model_validator(mode="after")
    def _one_scale(self) -> Self:
        if self.sigma is not None and self.std is not None:
            raise InputError("give `sigma` or `std`, not both.")
        if self.sigma is None and self.std is None:
            self.std = 0.001
        return self

    def transform(self, updates: Updates, context: Context) -> Tensor:
        noise = normal_like(updates.rows, context.rng)
        return noise.mul_(self._deviation(context)).add_(updates.rows)

    def adjust(self, aggregate: Tensor, updates: Updates, context: Context) -> Tensor:
        deviation = self._deviation(context) / (len(updates) if self.to == "sum" else 1)
        return aggregate + deviation * normal_like(aggregate, context.rng)

    def hooks(self) -> set[str]:
        return {"transform" if self.to == "update" else "adjust"}

    def needs_bound(self) -> bool:
        return self.sigma is not None

    def _deviation(self, context: Context) -> float:
        if self.std is not None:
            return self.std
        assert self.sigma is not None and context.bound is not None
        return self.sigma * context.bound
