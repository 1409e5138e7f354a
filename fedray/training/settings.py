from collections.abc import Callable
from functools import cache
from statistics import fmean
from typing import Literal, Self

import numpy as np
from pydantic import Field, model_validator
from torch import Tensor

from fedray.core.arrays import Array
from fedray.core.errors import InputError, under
from fedray.core.settings import BelowOne, Count, NonNegative, Positive, Settings, updated
from fedray.core.targets import AnyCall
from fedray.tasks.task import Task
from fedray.training.algorithm import ALGORITHMS, AnyAlgorithm, ClientAlgorithm
from fedray.training.augmentation import Augmentation
from fedray.training.decay import AnyDecay, NoDecay
from fedray.training.own_loss import OwnLoss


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
    """The client algorithm, such as `fedprox` or `scaffold`."""
    loss: AnyCall | None = None
    """Your own training loss: a function of outputs and labels, or a class such as
    `torch.nn:CrossEntropyLoss`. The metric `loss` stays the task's."""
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
        with under("algorithm"):
            self.algorithm.check(self)
        return self

    def steps(self, rows: int, without_single_rows: bool = False) -> int:
        """How many steps a client with so many rows takes. BatchNorm skips a batch of one row."""
        batches = -(-rows // self.batch_size)
        steps = self.epochs * batches
        steps = min(steps, self.max_steps or steps, self.algorithm.most_steps or steps)
        if without_single_rows and rows > 1 and rows % self.batch_size == 1:
            return steps - steps // batches
        return steps

    def rows_seen(self, rows: Array) -> Array:
        """How many rows, with repeats, the job of a client with so many trains on."""
        batches = -(-rows // self.batch_size)
        limits = (self.max_steps, self.algorithm.most_steps)
        steps = np.minimum(self.epochs * batches, min(one or 2**62 for one in limits))
        seen: Array = steps // batches * rows + steps % batches * self.batch_size
        return seen

    def loss_for(self, task: Task) -> Callable[[Tensor, Tensor], Tensor]:
        return OwnLoss(self.loss) if self.loss else task.loss

    def without_client_state(self) -> "Train":
        """For training that is no client's ordinary job, with as many steps as one."""
        if not self.algorithm.keeps_state:
            return self
        steps = self.algorithm.most_steps or self.max_steps
        return updated(self, algorithm=ALGORITHMS.parse("fedavg"), max_steps=steps)

    @property
    def rate(self) -> float:
        return self.lr if self.lr is not None else 0.05 if self.optimizer == "sgd" else 0.001

    def rates(self, done: int, rounds: int, steps: int) -> list[float]:
        """For each step of a job that starts once `done` of `rounds` have ended."""
        rate = self.rate
        return [rate * scale for scale in self.decay.scales(done, rounds, steps)]

    def mean_rate(self, done: int, rounds: int, steps: int) -> float:
        return fmean(self.rates(done, rounds, steps if steps and self.decay.within_jobs else 1))

    @property
    def client_algorithm(self) -> ClientAlgorithm:
        return _fedprox(self.prox_mu) if self.prox_mu else self.algorithm

    @property
    def plain_sgd(self) -> bool:
        plain_steps = self.optimizer == "sgd" and not (self.momentum or self.weight_decay)
        return plain_steps and not self.client_algorithm.overrides("start")


@cache
def _fedprox(mu: float) -> ClientAlgorithm:
    algorithm: ClientAlgorithm = ALGORITHMS.parse({"kind": "fedprox", "mu": mu})
    return algorithm
