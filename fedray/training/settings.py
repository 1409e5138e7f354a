from functools import cache
from typing import Literal, Self

from pydantic import Field, model_validator

from fedray.core.errors import InputError
from fedray.core.settings import BelowOne, Count, NonNegative, Positive, Settings
from fedray.training.algorithm import ALGORITHMS, AnyAlgorithm, ClientAlgorithm
from fedray.training.augmentation import Augmentation
from fedray.training.decay import AnyDecay, NoDecay


class Train(Settings):
    """How a client trains in one job."""

    optimizer: Literal["sgd", "adam", "adamw"] = "sgd"
    lr: NonNegative | None = None
    """By default 0.05 for SGD and 0.001 for Adam."""
    decay: AnyDecay = Field(default_factory=NoDecay)
    """How `lr` falls over the rounds: `none`, `linear`, `cosine` or `step`."""
    momentum: BelowOne = 0.0
    """For SGD."""
    weight_decay: NonNegative = 0.0
    epochs: Count = 1
    batch_size: Count = 32
    augment: list[Augmentation] = []
    """For images. `crop` pads with black by an eighth of the side (4 of 32 pixels) and crops at
    random; `flip` mirrors half of them left to right. A trigger is stamped afterwards."""
    max_steps: Count | None = None
    """A job ends after so many batches, even within an epoch."""
    max_grad_norm: Positive | None = None
    """Each step's gradient is scaled down to this norm."""
    algorithm: AnyAlgorithm = Field(default_factory=lambda: ALGORITHMS.parse("fedavg"))
    """The client algorithm: `fedavg` or `fedprox`."""
    prox_mu: NonNegative | None = None
    """Short for `algorithm: {kind: fedprox, mu: ...}`. By default 0.01 under FedAsync, else 0."""
    keep_optimizer: bool = False
    """A client carries its momentum or Adam moments from one job to its next."""
    report_losses: bool | None = None
    """Clients report each step's loss, and the log keeps it. By default if a defense reads it."""
    path: Literal["auto", "stacked", "one_by_one"] = "auto"
    """Whether clients train many at once. The paths agree up to rounding and dropout masks."""

    @model_validator(mode="after")
    def _keys_fit_together(self) -> Self:
        if self.momentum and self.optimizer != "sgd":
            raise InputError(f"is for SGD; {self.optimizer} would ignore it.", ("momentum",))
        if self.prox_mu and not self.algorithm.is_plain:
            raise InputError("stands for an `algorithm`, and one is given already.", ("prox_mu",))
        return self

    @property
    def rate(self) -> float:
        return self.lr if self.lr is not None else 0.05 if self.optimizer == "sgd" else 0.001

    def after(self, done: int, rounds: int) -> "Train":
        """With the rate that holds once `done` of `rounds` have ended."""
        scale = self.decay.scale(done, rounds)
        return self if scale == 1 else self.model_copy(update={"lr": self.rate * scale})

    @property
    def client_algorithm(self) -> ClientAlgorithm:
        return _fedprox(self.prox_mu) if self.prox_mu else self.algorithm

    @property
    def plain_sgd(self) -> bool:
        plain_steps = self.optimizer == "sgd" and not (self.momentum or self.weight_decay)
        return plain_steps and self.client_algorithm.is_plain


@cache
def _fedprox(mu: float) -> ClientAlgorithm:
    algorithm: ClientAlgorithm = ALGORITHMS.parse({"kind": "fedprox", "mu": mu})
    return algorithm
