"""The interface of an attack. It knows only what its views hold."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, wraps
from typing import Annotated, Any, ClassVar, Literal, Self, TypeVar

import numpy as np
from pydantic import model_validator
from torch import Tensor, nn

from fedray.core.arrays import State
from fedray.core.errors import InputError, RunError
from fedray.core.kinds import Family, Kind
from fedray.core.payload import PayloadKind
from fedray.policies.defenses.chain import Defended
from fedray.tasks.task import Task, Trigger
from fedray.training.steering import Steering, Trainee

ATTACKS = Family("attacks", "attack")
HOOKS = ("craft", "poison", "steer", "rewrite", "report", "delay")

Knowledge = Literal["own", "colluding", "omniscient"]
KNOWLEDGE: tuple[Knowledge, ...] = ("own", "colluding", "omniscient")
"""Each includes the one before."""
Method = TypeVar("Method", bound=Callable[..., Any])


@dataclass(frozen=True)
class LocalView:
    """What an attacker has while it trains."""

    rng: np.random.Generator
    """A NumPy generator for this job."""
    classes: int
    """How many classes there are."""
    trigger: Trigger | None
    """The scenario's `backdoor`, with `target`, `stamp(inputs)` and `relabel(inputs, labels)`."""
    client: int
    """The client's number."""
    rank: int
    """The client's index in its group, from 0."""
    round: int
    """The round that was open at dispatch."""
    state: State
    """This attack's state on this client, kept if the job arrives. Don't change values in place."""
    loss: Callable[[Tensor, Tensor], Tensor]
    """The task's loss per example, from outputs and labels."""
    surrogate: Callable[[], nn.Module]
    """A trained and frozen model, for an attack that declares `needs_surrogate`."""
    device: str = "cpu"
    """Where the client's batches and models are."""


@dataclass(frozen=True)
class UploadView:
    """What an attacker has when it uploads."""

    rng: np.random.Generator
    """A NumPy generator for this upload."""
    updates: int
    """The number of updates in a round, by the protocol."""
    attackers: int
    """How many of them its group sends: the true count if colluders in a synchronous round can
    know it, otherwise the planned or expected one."""
    leverage: float
    """The share of its upload that it expects a plain mean to add to the model."""
    omniscient: bool = False
    """Whether `forge` sees the honest clients' updates, and not those of its own group."""
    notes: dict[Hashable, Any] = field(default_factory=dict)
    """Shared by the group's attackers for as long as they see the same updates."""
    round: int = 1
    """The round in which the upload arrives."""
    client: int = 0
    """The client's number."""
    staleness: int = 0
    """Rounds that have ended since its download."""
    state: State = field(default_factory=dict)
    """The group's, kept for the whole run and checkpointed."""
    accepted: bool | None = None
    """Whether the group's last attacked update of an earlier round passed the filters. It is None
    before the first."""
    outcomes: Mapping[int, bool] = field(default_factory=dict)
    """The same for each of the group's clients that has attacked."""
    senders: Sequence[int] = ()
    """Who sent each of the updates that `forge` sees."""
    classes: int = 0
    """How many classes there are. Logits come as so many for each public row."""
    _download: Tensor | None = None
    _update: Tensor | None = None
    _query: Callable[..., Defended] | None = None

    @cached_property
    def model(self) -> Tensor:
        """The flat weights that this job downloaded, or with logits the consensus."""
        assert self._download is not None
        return self._download.clone()

    @property
    def update(self) -> Tensor:
        """A copy of its own update, as the attacks before this one have left it."""
        assert self._update is not None
        return self._update.clone()

    def defend(
        self, rows: Tensor, attackers: int = 1, clients: Sequence[int] | None = None
    ) -> Defended:
        """With `knows_defense`, what a copy of the chain makes of these [n, d] rows. It has the
        server's state as the round opened, and a random stream of its own.

        The last `attackers` rows are the group's, and as stale as this upload, which is the very
        last. The others are fresh, and from clients that the server has never seen. `clients`
        names every row's sender instead.
        """
        if self._query is None:
            raise RunError("an attack asked for the defense, and its group lacks `knows_defense`.")
        return self._query(rows, attackers, clients)


class Attack(Kind):
    """Override one or more hooks. None may change its arguments in place."""

    family: ClassVar[Family] = ATTACKS
    knowledge: ClassVar[Knowledge] = "own"
    """The least knowledge that its group must have."""
    only_for: ClassVar[PayloadKind | None] = None
    needs_backdoor: ClassVar[bool] = False
    needs_surrogate: ClassVar[bool] = False
    needs_defense: ClassVar[bool] = False
    """Whether it calls `view.defend`. A group without `knows_defense` is then refused at once."""

    @model_validator(mode="after")
    def _has_a_hook(self) -> Self:
        if isinstance(self, InformedAttack):
            if type(self).forge is InformedAttack.forge or self.overrides("rewrite"):
                raise InputError(f"{self.kind} is an InformedAttack: override forge, not rewrite.")
        elif not any(map(self.overrides, HOOKS)):
            raise InputError(
                f"{self.kind} does nothing. Override one of {', '.join(HOOKS)}, or derive from "
                "InformedAttack and override forge."
            )
        return self

    def craft(self, inputs: Tensor, labels: Tensor, view: LocalView) -> tuple[Tensor, Tensor]:
        """From all of the client's rows, on the CPU, those that replace them once and for all."""
        return inputs, labels

    def poison(self, inputs: Tensor, labels: Tensor, view: LocalView) -> tuple[Tensor, Tensor]:
        """The batch to train on in place of this one, of the same size."""
        return inputs, labels

    def steer(self, trainee: Trainee, view: LocalView) -> Steering:
        """Called as local training begins. Such a job uses the sequential trainer."""
        return Steering()

    def rewrite(self, update: Tensor, view: UploadView) -> Tensor:
        """The vector to upload in place of this one."""
        return update

    def report(self, report: State, honest: Callable[[], State]) -> State:
        """The report to send in place of this one. `honest` trains again, without any attack."""
        return report

    def delay(self, now: float, seconds: float) -> float:
        """How long a job dispatched `now` takes, in place of `seconds`."""
        return seconds

    def check(self, task: Task, updates_a_round: int) -> None:
        """Raise InputError if the attack can't work in this scenario."""

    def overrides(self, hook: str) -> bool:
        method: Callable[..., object] = getattr(type(self), hook)
        return method is not getattr(Attack, hook)


class InformedAttack(Attack):
    """An attack that works from honest updates: its own group's, or everyone's if omniscient."""

    knowledge: ClassVar[Knowledge] = "colluding"
    fewest_seen: ClassVar[int] = 2

    def forge(self, seen: Tensor, view: UploadView) -> Tensor | None:
        """From [m, d] honest updates, the vector to upload; None sends the honest one."""
        raise NotImplementedError


def once_for_the_group(method: Method) -> Method:
    """For a method of `(seen, view)` that gives all attackers the same, as long as `seen` stays."""

    @wraps(method)
    def cached(attack: Attack, seen: Tensor, view: UploadView) -> Any:
        # The tensor is kept too, so that no other takes its id.
        key = method, attack.model_dump_json(), id(seen), view.attackers
        if key not in view.notes:
            view.notes[key] = method(attack, seen, view), seen
        return view.notes[key][0]

    return cached  # type: ignore[return-value]


AnyAttack = Annotated[Attack, ATTACKS]
