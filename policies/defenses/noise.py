from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, model_validator
from torch import Tensor

from fedray.core.errors import InputError
from fedray.core.settings import NonNegative
from fedray.core.streams import normal_like
from fedray.core.updates import Updates
from fedray.policies.defenses.base import Context, Stage


class Noise(Stage):
    """Add Gaussian noise of deviation s to every coordinate: weak differential privacy.

    In the mean of n updates that leaves s / sqrt(n) with `to: update`, s / n with `to: sum`
    and s with `to: aggregate`. Noise on the sum is that of Sun et al., "Can You Really
    Backdoor Federated Learning?"
    """

    kind: str = "noise"
    adds_noise: ClassVar[bool] = True
    sigma: NonNegative | None = None
    """The deviation s as a multiple of the bound of the `clip` before it."""
    std: NonNegative | None = None
    """The absolute deviation s; 0.001 if neither this nor `sigma` is given."""
    to: Literal["update", "sum", "aggregate"] = "update"
    delta: Annotated[float, Field(gt=0, lt=1)] = 1e-5
    """The delta of the epsilon, which a run reports if the accountant's conditions are met."""

    @model_validator(mode="before")
    @classmethod
    def _default_scale(cls, block: Any) -> Any:
        unscaled = isinstance(block, dict) and block.get("sigma") is block.get("std") is None
        return block | {"std": 0.001} if unscaled else block

    @model_validator(mode="after")
    def _one_scale(self) -> Self:
        if self.sigma is not None and self.std is not None:
            raise InputError("give `sigma` or `std`, not both.")
        return self

    def transform(self, updates: Updates, context: Context) -> Tensor:
        noise = normal_like(updates.rows, context.rng)
        return noise.mul_(self.deviation(context.bound)).add_(updates.rows)

    def adjust(self, aggregate: Tensor, updates: Updates, context: Context) -> Tensor:
        divisor = (context.divisor or len(updates)) if self.to == "sum" else 1
        deviation = self.deviation(context.bound) / divisor
        return aggregate + deviation * normal_like(aggregate, context.rng)

    def hooks(self) -> set[str]:
        return {"transform" if self.to == "update" else "adjust"}

    def needs_bound(self) -> bool:
        return self.sigma is not None

    def deviation(self, bound: float | None) -> float:
        if self.std is not None:
            return self.std
        assert self.sigma is not None and bound is not None
        return self.sigma * bound
