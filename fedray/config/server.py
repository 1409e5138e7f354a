"""How the server turns a round's aggregate into a step."""

from typing import Any, Literal, Self

import torch
from pydantic import model_validator
from torch import Tensor

from fedray.core.arrays import State
from fedray.core.errors import InputError
from fedray.core.settings import BelowOne, NonNegative, Positive, Settings


class ServerSettings(Settings):
    """Adam and Adagrad are those of Reddi et al., "Adaptive Federated Optimization".

    m = beta1 m + (1 - beta1) g and w += lr m / (sqrt(v) + tau), from m = 0 and v = tau^2, with
    no bias correction. Adam: v = beta2 v + (1 - beta2) g^2. Adagrad: v += g^2.
    """

    optimizer: Literal["sgd", "adam", "adagrad"] = "sgd"
    lr: NonNegative | None = None
    """By default 1 for SGD, otherwise 0.01."""
    momentum: BelowOne = 0.0
    """The momentum of SGD."""
    beta1: BelowOne | None = None
    """By default 0.9 for Adam, otherwise 0."""
    beta2: BelowOne = 0.99
    tau: Positive = 0.001
    weights: Literal["examples", "equal"] | None = None
    """How the mean weights the updates: by each client's number of `examples`, or equally. By
    default `examples` under sync, unless it samples by Poisson or exchanges logits."""
    buffers: Literal["robust", "mean"] = "robust"
    """How a defended round combines buffers, such as BatchNorm's statistics: by the accepted
    clients' median, or by their plain mean as most papers' code does, which one attacker can
    break. A round with no defense always takes the mean."""

    @model_validator(mode="before")
    @classmethod
    def _optimizer_defaults(cls, block: Any) -> Any:
        if not isinstance(block, dict):
            return block
        optimizer = block.get("optimizer", "sgd")
        usual = {"lr": 1.0 if optimizer == "sgd" else 0.01, "beta1": 0.9 * (optimizer == "adam")}
        return block | {key: value for key, value in usual.items() if block.get(key) is None}

    @model_validator(mode="after")
    def _momentum_is_for_sgd(self) -> Self:
        if self.momentum and self.optimizer != "sgd":
            raise InputError(f"is for SGD; {self.optimizer} has `beta1`.", ("momentum",))
        return self

    def step(self, aggregate: Tensor, state: State) -> tuple[Tensor, State]:
        """Return the change to the model, as a new tensor, and the optimizer's new state."""
        assert self.lr is not None and self.beta1 is not None
        if self.optimizer == "sgd":
            if not self.momentum:
                return self.lr * aggregate, state
            velocity = self.momentum * state.get("velocity", 0.0) + aggregate
            return self.lr * velocity, {"velocity": velocity}

        # In float64, or one huge update would make v infinite and freeze the model permanently.
        wide = aggregate.double()
        mean = self.beta1 * state.get("mean", 0.0) + (1 - self.beta1) * wide
        square = state.get("square", self.tau**2)
        if self.optimizer == "adam":
            square = self.beta2 * square + (1 - self.beta2) * wide.square()
        else:
            square = square + wide.square()
        change = self.lr * mean / (torch.sqrt(square) + self.tau)
        return change.to(aggregate.dtype), {"mean": mean, "square": square}
