"""Classification and regression on the rows of a table."""

from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from fedray.tasks.task import Metrics, Task

LOSS_DIVISOR = 12


@dataclass
class TableTask(Task):
    """Rows are stored as their numbers, then for each category the input that it switches on."""

    numbers: int = 0

    def decode(self, stored: Tensor) -> Tensor:
        if self.numbers == stored.shape[1]:
            return stored
        # Unknown categories point at one spare input, which is cut off again.
        inputs = stored.new_zeros(len(stored), self.input_shape[0] + 1)
        inputs[:, : self.numbers] = stored[:, : self.numbers]
        inputs.scatter_(1, stored[:, self.numbers :].to(torch.int64), 1.0)
        return inputs[:, :-1].contiguous()


@dataclass
class RegressionTask(TableTask):
    """Labels are the standardised target. `classes` holds its name, so models get one output."""

    classifies: ClassVar[bool] = False
    metrics: ClassVar[tuple[str, ...]] = ("r2", "rmse", "mae", "loss")

    @property
    def loss_is_per_row(self) -> bool:
        return True

    def loss(self, outputs: Tensor, labels: Tensor) -> Tensor:
        # The plain squared error diverges at learning rates that suit a classifier.
        return (outputs.view_as(labels) - labels).square() / LOSS_DIVISOR

    def score(self, outputs: Tensor, labels: Tensor) -> Metrics:
        """RMSE and MAE are in the target's own units. R2 is undefined if the labels are equal."""
        outputs, labels = outputs.double(), labels.double()
        errors, scale = outputs.view_as(labels) - labels, self.description["target"]["scale"]
        mse, variance = errors.square().mean().item(), labels.var(correction=0).item()
        return {
            "r2": 1 - mse / variance if variance else float("nan"),
            "rmse": scale * mse**0.5,
            "mae": scale * errors.abs().mean().item(),
            "loss": self.loss(outputs, labels).mean().item(),
        }
