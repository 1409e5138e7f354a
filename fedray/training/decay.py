"""Learning-rate schedules over the rounds of a run. The rate is constant within a job."""

from math import cos, pi
from typing import Annotated, ClassVar

from pydantic import Field

from fedray.core.kinds import Family, Kind
from fedray.core.settings import Count, Fraction

DECAYS = Family("decays", "learning-rate decay")


class Decay(Kind):
    family: ClassVar[Family] = DECAYS

    def scale(self, done: int, rounds: int) -> float:
        """What the learning rate is multiplied by once `done` of `rounds` have ended."""
        raise NotImplementedError


AnyDecay = Annotated[Decay, DECAYS]


class NoDecay(Decay):
    """Every job uses `lr`."""

    kind: str = "none"

    def scale(self, done: int, rounds: int) -> float:
        return 1.0


class LinearDecay(Decay):
    """A job dispatched in round r of R uses lr x (1 - (r - 1) / R)."""

    kind: str = "linear"

    def scale(self, done: int, rounds: int) -> float:
        return 1 - done / rounds


class CosineDecay(Decay):
    """A job dispatched in round r of R uses lr x (1 + cos(pi (r - 1) / R)) / 2."""

    kind: str = "cosine"

    def scale(self, done: int, rounds: int) -> float:
        return (1 + cos(pi * done / rounds)) / 2


class StepDecay(Decay):
    """The learning rate is multiplied by `factor` after each round in `at`."""

    kind: str = "step"
    at: Annotated[list[Count], Field(min_length=1)]
    """With [1000], jobs dispatched in round 1001 are the first to use the lower rate."""
    factor: Fraction = 0.1

    def scale(self, done: int, rounds: int) -> float:
        return self.factor ** sum(done >= round_ for round_ in self.at)
