"""A model that sleeps in place of a card, so that few cores can stand in for many actors."""

import time

import numpy as np
import torch
from torch import nn

from fedray.extend import Data, Model, task_from_arrays


class Blobs(Data):
    """Ten classes."""

    kind: str = "blobs"
    rows: int = 60_000

    def load(self, owner_column):
        rng, labels = np.random.default_rng(0), np.arange(self.rows) % 10
        return task_from_arrays(self, rng.normal(size=(self.rows, 10)) + np.eye(10)[labels], labels)


class Sleeping(nn.Linear):
    one_by_one_because = "it sleeps"

    def __init__(self, row_seconds, unused):
        super().__init__(10, 10)
        self.row_seconds, self.unused = row_seconds, nn.Parameter(torch.zeros(unused))

    def forward(self, inputs):
        time.sleep(len(inputs) * self.row_seconds / (1 if self.training else 3))
        return super().forward(inputs)


class Sleeper(Model):
    """Takes `row_seconds` for each row that it trains on, and a third of that to evaluate one."""

    kind: str = "sleeper"
    row_seconds: float = 4e-4
    unused: int = 1
    """Weights that only make the uploads larger."""

    def build(self, task):
        return Sleeping(self.row_seconds, self.unused)
