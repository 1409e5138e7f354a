"""The interface of a client algorithm. The algorithms are in `fedray.policies.clients`."""

from dataclasses import dataclass, field
from typing import Annotated, ClassVar, Protocol

import torch
from torch import Tensor

from fedray.core.arrays import State
from fedray.core.kinds import Family, Kind
from fedray.training.steering import Steering

ALGORITHMS = Family("algorithms", "client algorithm", default="fedavg")
HOOKS = ("start", "personalize", "scales", "broadcast")


class LocalOptimizer(Protocol):
    """What an algorithm may check of `train`."""

    @property
    def optimizer(self) -> str: ...

    @property
    def momentum(self) -> float: ...

    @property
    def keep_optimizer(self) -> bool: ...

    @property
    def rate(self) -> float: ...


@dataclass
class ClientView:
    """What a client algorithm has in one job. Lists have a tensor for each parameter."""

    state: State = field(default_factory=dict)
    """This client's, kept if the job arrives. Replace its values; don't change them in place."""
    steps: int = 0
    """How many steps the job takes."""
    rate: float = 0.0
    """Its learning rate."""
    received: list[Tensor] = field(default_factory=list)
    """The server's latest `broadcast`, which is zero at first. Only read it."""
    sent: list[Tensor] = field(default_factory=list)
    """An algorithm that overrides `broadcast` sets it. It is uploaded beside the update."""


@dataclass(frozen=True)
class RoundView:
    """What the server knows of a round's jobs. Tensors are on the host, with a value a job."""

    clients: list[int]
    """Each job's client."""
    steps: Tensor
    """The steps that an honest client takes in it."""
    rates: Tensor
    """Its learning rate."""
    momenta: Tensor
    """Its optimizer's momentum."""
    weights: Tensor
    """Its weight in the mean, not normalised."""
    population: int
    """How many clients exist."""
    state: State
    """In `broadcast`, kept between rounds and checkpointed."""


class ClientAlgorithm(Kind):
    """How training differs from the optimizer's plain steps and a mean of their results."""

    family: ClassVar[Family] = ALGORITHMS
    stackable: ClassVar[bool] = False
    """Whether `start` only changes gradients, value by value and without its view, so that many
    clients can train at once. Parameters and gradients then have a first axis of clients, and those
    who have finished are missing from the end of the gradients."""
    most_steps: ClassVar[int | None] = None
    """A job ends after so many steps."""

    def start(self, parameters: list[Tensor], view: ClientView) -> Steering:
        """Called as a job begins, with the parameters that train. Returns the job's hooks."""
        return Steering()

    def personalize(self, parameters: list[Tensor], download: list[Tensor]) -> Steering:
        """Each client then keeps a model of its own, which it also trains in each job, with these
        hooks, and never uploads.
        """
        return Steering()

    def scales(self, view: RoundView) -> Tensor:
        """On the server, a factor for each update. The defense sees the scaled updates."""
        return torch.ones_like(view.weights)

    def gradients_of(self, updates: Tensor, sent: Tensor, view: RoundView) -> Tensor:
        """On the server, the rows for `broadcast`, on the scale of a gradient."""
        return sent

    def broadcast(self, gradients: Tensor, previous: Tensor, view: RoundView) -> Tensor:
        """On the server, the vector that clients download beside the model. With a defense, each
        of the `gradients` is the chain's aggregate of them all.
        """
        return previous

    def check(self, train: LocalOptimizer) -> None:
        """Raise InputError if the algorithm can't work with these settings."""

    def overrides(self, hook: str) -> bool:
        return getattr(type(self), hook) is not getattr(ClientAlgorithm, hook)

    @property
    def is_plain(self) -> bool:
        return not (self.most_steps or any(map(self.overrides, HOOKS)))

    @property
    def can_stack(self) -> bool:
        return (self.stackable or not self.overrides("start")) and not self.overrides("broadcast")

    @property
    def keeps_state(self) -> bool:
        return not self.can_stack or self.is_personal

    @property
    def is_personal(self) -> bool:
        return self.overrides("personalize")


AnyAlgorithm = Annotated[ClientAlgorithm, ALGORITHMS]
