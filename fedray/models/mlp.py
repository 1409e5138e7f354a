from itertools import pairwise
from math import prod
from typing import Annotated, Literal

from pydantic import Field
from torch import nn

from fedray.core.errors import InputError
from fedray.core.settings import BelowOne, Count
from fedray.models.base import Model
from fedray.tasks.task import Task

MAX_WEIGHTS = 2 * 10**9


class Mlp(Model):
    """Dense layers with ReLU between them. With `hidden: []` it is logistic regression."""

    kind: str = "mlp"
    hidden: Annotated[list[Count], Field(max_length=100)] = [128]
    """The widths of the hidden layers."""
    dropout: BelowOne = 0.0
    norm: Literal["none", "layer", "batch"] = "none"
    """Normalisation after each hidden layer."""

    def build(self, task: Task) -> nn.Module:
        widths = [prod(task.input_shape), *self.hidden]
        if sum(map(prod, pairwise([*widths, len(task.classes)]))) > MAX_WEIGHTS:
            raise InputError(f"that is more than {MAX_WEIGHTS:,} weights.", ("hidden",))
        layers: list[nn.Module] = [nn.Flatten()] if len(task.input_shape) > 1 else []
        for before, after in pairwise(widths):
            layers.append(nn.Linear(before, after))
            if self.norm != "none":
                layers.append({"layer": nn.LayerNorm, "batch": nn.BatchNorm1d}[self.norm](after))
            layers.append(nn.ReLU())
            if self.dropout:
                layers.append(nn.Dropout(self.dropout))
        return nn.Sequential(*layers, nn.Linear(widths[-1], len(task.classes)))
