"""Learning-rate schedules over the rounds of a run."""

from math import cos, pi
from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, model_validator

from fedray.core.errors import InputError
from fedray.core.kinds import Family, Kind
from fedray.core.settings import BelowOne, Count, Fraction

DECAYS = Family("decays", "learning-rate decay")


class Decay(Kind):
    family: ClassVar[Family] = DECAYS

    def scale(self, done: int, rounds: int) -> float:
        """What the learning rate is multiplied by once `done` of `rounds` have ended."""
        raise NotImplementedError

    @property
    def within_jobs(self) -> bool:
        return False

    def scales(self, done: int, rounds: int, steps: int) -> list[float]:
        """For each step of a job that starts once `done` of `rounds` have ended."""
        return [self.scale(done, rounds)] * steps


AnyDecay = Annotated[Decay, DECAYS]


class NoDecay(Decay):
    """Every job uses `lr`."""

    kind: str = "none"

    def scale(self, done: int, rounds: int) -> float:
        return 1.0


class SmoothDecay(Decay):
    every: Literal["round", "step"] = "round"
    """With `step`, step s of a job's n, counted from 0, has r + s / n in place of r."""
    warmup: BelowOne = 0.0
    """The share of the run in which the rate first rises linearly from 0. The decay is spread
    over the rest. It needs `every: step`."""

    @model_validator(mode="after")
    def _warms_up_by_steps(self) -> Self:
        if self.warmup and self.every != "step":
            raise InputError("needs `every: step`, or round 1 would not learn.", ("warmup",))
        return self

    def fall(self, done: float, length: float) -> float:
        raise NotImplementedError

    def scale(self, done: float, rounds: int) -> float:
        warm = self.warmup * rounds
        return done / warm if done < warm else self.fall(done - warm, rounds - warm)

    @property
    def within_jobs(self) -> bool:
        return self.every == "step"

    def scales(self, done: int, rounds: int, steps: int) -> list[float]:
        if not self.within_jobs:
            return super().scales(done, rounds, steps)
        return [self.scale(done + step / steps, rounds) for step in range(steps)]


class LinearDecay(SmoothDecay):
    """A job dispatched in round r of R uses lr x (1 - (r - 1) / R)."""

    kind: str = "linear"

    def fall(self, done: float, length: float) -> float:
        return 1 - done / length


class CosineDecay(SmoothDecay):
    """A job dispatched in round r of R uses lr x (1 + cos(pi (r - 1) / R)) / 2."""

    kind: str = "cosine"

    def fall(self, done: float, length: float) -> float:
        return (1 + cos(pi * done / length)) / 2


class StepDecay(Decay):
    """The learning rate is multiplied by `factor` after each round in `at`."""

    kind: str = "step"
    at: Annotated[list[Count], Field(min_length=1)]
    """With [1000], jobs dispatched in round 1001 are the first to use the lower rate."""
    factor: Fraction = 0.1

    def scale(self, done: int, rounds: int) -> float:
        return self.factor ** sum(done >= round_ for round_ in self.at)
