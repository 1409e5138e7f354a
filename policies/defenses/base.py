"""The interface of a defense."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated, ClassVar, Self

import numpy as np
from pydantic import model_validator
from torch import Tensor

from fedray.core.arrays import State
from fedray.core.errors import InputError
from fedray.core.kinds import Family, Kind
from fedray.core.layout import Layout
from fedray.core.payload import PayloadKind
from fedray.core.settings import Name
from fedray.core.state import copy_state
from fedray.core.streams import stream
from fedray.core.updates import Updates
from fedray.core.windows import Rounds, Window
from fedray.models.base import Model
from fedray.tasks.task import Task

DEFENSES = Family("defenses", "defense")
HOOKS = ("keep", "group", "transform", "aggregate", "adjust")


@dataclass(frozen=True)
class ServerView:
    """What the server knows in a round, apart from the uploads."""

    seed: int
    round: int
    layout: Layout
    model: Tensor | None = None
    """The global model as a flat vector, where there is one."""


@dataclass
class Context:
    """What one stage may use in one round."""

    name: str
    server: ServerView
    state: State
    """Kept between rounds and checkpointed. Replace its values; don't change them in place."""
    bound: float | None
    """The norm bound that the nearest earlier stage enforces, if any."""
    divisor: int | None = None
    """The fixed divisor of the mean, if the protocol has one."""
    _train_trusted: Callable[[], Tensor] | None = None
    _feedback: dict[int, State] = field(default_factory=dict)
    notes: State = field(default_factory=dict)
    """Values that one hook passes to the next within the round."""

    def trusted_update(self) -> Tensor:
        """The update that the server trains on its trusted rows, with a typical client's steps and
        rate.
        """
        if self._train_trusted is None:
            raise RuntimeError(f"{self.name} must declare `needs_trusted` to ask for this")
        return self._train_trusted()

    def tell(self, client: int, message: State) -> None:
        """Send feedback with the client's next job. A key keeps its value until it is resent."""
        # A copy, as the message may hold views of the round's rows.
        sent = copy_state(message, f"the feedback of {self.name}", clone=lambda _: True)
        self._feedback[int(client)] = self._feedback.get(int(client), {}) | sent

    @cached_property
    def rng(self) -> np.random.Generator:
        return stream(self.server.seed, "defense", self.name, self.server.round)


class Stage(Kind):
    """One stage of a defense chain. Override one or more of the five hooks."""

    family: ClassVar[Family] = DEFENSES
    compares: ClassVar[bool] = False
    """Whether the rule makes no sense on one update at a time."""
    only_for: ClassVar[PayloadKind | None] = None
    per_client: ClassVar[bool] = False
    """Whether it needs each row's client, and so can't follow a grouping."""
    needs_trusted: ClassVar[bool] = False
    needs_reports: ClassVar[bool] = False
    """Whether it reads `updates.reports`, which then hold the `losses` of each step."""
    one_slot_each: ClassVar[bool] = False
    """Whether a buffer counts different clients while this stage is active."""
    is_mean: ClassVar[bool] = False
    """Whether it is the plain mean, which a chain without an aggregator takes anyway."""
    is_oracle: ClassVar[bool] = False
    applies_softmax: ClassVar[bool] = False
    adds_noise: ClassVar[bool] = False

    name: Name | None = None
    """Its name in logs and dotted keys; by default its kind."""
    rounds: Rounds = Window()
    """The rounds in which it is active."""

    @model_validator(mode="after")
    def _has_a_hook(self) -> Self:
        if not self.hooks():
            raise InputError(f"{self.kind} does nothing. Override one of {', '.join(HOOKS)}.")
        return self

    def keep(self, updates: Updates, context: Context) -> Tensor:
        """Filter: return one boolean per row, true to keep it."""
        raise NotImplementedError

    def group(self, updates: Updates, context: Context) -> Tensor:
        """Return one group number per row. Each group is replaced by its mean."""
        raise NotImplementedError

    def transform(self, updates: Updates, context: Context) -> Tensor:
        """Return one new row for each row."""
        raise NotImplementedError

    def aggregate(self, updates: Updates, context: Context) -> Tensor:
        """Combine all rows into one vector, in place of the mean."""
        raise NotImplementedError

    def adjust(self, aggregate: Tensor, updates: Updates, context: Context) -> Tensor:
        """Return a changed aggregate, for example with noise."""
        raise NotImplementedError

    def needs(self) -> tuple[int, str]:
        """The fewest updates for which the rule is defined, and its condition in words."""
        return 1, "n >= 1"

    def fewest_updates(self) -> int:
        return max(self.needs()[0], 2 if self.compares else 1)

    def tolerates(self, count: int) -> int | None:
        """How many attackers among `count` updates the rule tolerates, if it has a bound."""
        return getattr(self, "f", None)

    def check(self, model: Model, task: Task, seed: int) -> str | None:
        """Raise InputError for a run that it can't work in. Returns a digest of any file that it
        reads, so that a run is not resumed with another."""
        return None

    def survivors(self, count: int) -> int:
        """The most rows that it passes on out of `count`."""
        return count

    def enforced_bound(self) -> float | None:
        return None

    def needs_bound(self) -> bool:
        return False

    def hooks(self) -> set[str]:
        return {hook for hook in HOOKS if getattr(type(self), hook) is not getattr(Stage, hook)}

    @property
    def label(self) -> str:
        return self.name or self.kind


AnyStage = Annotated[Stage, DEFENSES]
