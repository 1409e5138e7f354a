"""SGD and Adam as torch.optim defines them, for tensors whose first axis counts clients.

Products and sums are separate operations in a stack. Fused ones round differently in a vector
loop and in its scalar tail, which would tie a client's bits to its slot in the stack.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import prod

import numpy as np
import torch
from torch import Tensor

from fedray.core.arrays import State
from fedray.core.devices import as_tensor
from fedray.core.layout import Layout
from fedray.training.settings import Train

BETA1, BETA2, EPSILON = 0.9, 0.999, 1e-8
PIECE, DEVICE_PIECE = 2**18, 2**24


class StackedOptimizer:
    def __init__(
        self,
        settings: Train,
        layout: Layout,
        weights: list[Tensor],
        states: Sequence[State | None],
        rates: Sequence[float],
    ) -> None:
        """It can take a step for each of the learning `rates`."""
        self.settings, self.weights, self.rates = settings, weights, iter(rates)
        # Another optimizer's state is of no use: its step count would undo Adam's bias correction.
        names = {"steps", *self._moment_names()}
        states = [
            state if settings.keep_optimizer and state and state.keys() == names else None
            for state in states
        ]
        self.steps = np.array([state["steps"] if state else 0 for state in states])
        self.corrections = self._bias_corrections(rates) if "mean" in names else None
        self.moments: dict[str, list[Tensor]] = {}
        self.flat: dict[str, Tensor] = {}
        """For a stack of one, each moment as one vector, of which `moments` holds views."""
        for name in self._moment_names():
            whole = weights[0].new_zeros(len(states), layout.size)
            for slot, state in enumerate(states):
                if state:
                    whole[slot].copy_(as_tensor(state[name]))
            self.moments[name] = [part.contiguous() for part in layout.split(whole)]
            if len(states) == 1:
                self.flat[name] = whole[0]

    def _moment_names(self) -> list[str]:
        if self.settings.optimizer != "sgd":
            return ["mean", "square"]
        return ["velocity"] if self.settings.momentum else []

    @torch.no_grad()
    def step(self, gradients: Sequence[Tensor]) -> None:
        """Move the first clients of the stack: as many as there are gradients for."""
        settings, count, lr = self.settings, len(gradients[0]), next(self.rates)
        self.steps[:count] += 1
        corrections = None if self.corrections is None else next(self.corrections)[:, :count]
        for index, gradient in enumerate(gradients):
            weight = self.weights[index][:count]
            if settings.weight_decay and settings.optimizer == "adamw":
                weight.mul_(1 - lr * settings.weight_decay)
            elif settings.weight_decay:
                gradient = gradient + weight * settings.weight_decay

            if corrections is not None and len(self.steps) == 1:
                self._adam_alone(index, gradient, *corrections.flatten().tolist())
                continue
            if corrections is not None:
                rate, root = corrections[(..., *[None] * (weight.ndim - 1))]
                mean = self.moments["mean"][index][:count]
                square = self.moments["square"][index][:count]
                mean.mul_(BETA1).add_(gradient * (1 - BETA1))
                square.mul_(BETA2).add_(gradient.square().mul_(1 - BETA2))
                weight.sub_((mean * rate).div_(square.sqrt().div_(root).add_(EPSILON)))
                continue
            if settings.momentum:
                velocity = self.moments["velocity"][index][:count]
                gradient = velocity.mul_(settings.momentum).add_(gradient)
            if len(self.steps) == 1:
                weight.sub_(gradient, alpha=lr)
            else:
                weight.sub_(gradient * lr)

    def _adam_alone(self, index: int, gradient: Tensor, rate: float, root: float) -> None:
        """A client that trains alone has no slot, so it can use the fused operations."""
        whole = self.weights[index], self.moments["mean"][index], self.moments["square"][index]
        # In pieces, which stay in the cache and need no large scratch tensor.
        rows = max(1, (PIECE if gradient.is_cpu else DEVICE_PIECE) // prod(gradient.shape[2:]))
        pieces = [torch.atleast_2d(tensor).split(rows, dim=1) for tensor in (*whole, gradient)]
        for weight, mean, square, gradient in zip(*pieces, strict=True):
            mean.lerp_(gradient, 1 - BETA1)
            square.mul_(BETA2).addcmul_(gradient, gradient, value=1 - BETA2)
            weight.addcdiv_(mean, square.sqrt().add_(EPSILON * root), value=-rate * root)

    def _bias_corrections(self, rates: Sequence[float]) -> Iterator[Tensor]:
        """For each step, [2, clients]: the rate, and the root that divides the second moment's."""
        counts, places = np.unique(
            self.steps + np.arange(1, len(rates) + 1)[:, None], return_inverse=True
        )
        pairs = [(1 - BETA1**n, (1 - BETA2**n) ** 0.5) for n in counts.tolist()]
        table = np.array(pairs).reshape(-1, 2)[places].swapaxes(1, 2)
        table[:, 0] = np.array(rates)[:, None] / table[:, 0]
        table = np.ascontiguousarray(table, dtype=np.float32)
        device = "cpu" if len(self.steps) == 1 else self.weights[0].device
        return iter(as_tensor(table, device).unbind())

    def state(self, slot: int) -> State | None:
        if not self.settings.keep_optimizer:
            return None
        moments = self.flat or {
            name: torch.cat([part[slot].reshape(-1) for part in parts])
            for name, parts in self.moments.items()
        }
        return {"steps": int(self.steps[slot]), **moments}


@dataclass
class SingleStep:
    """One step of plain SGD for a stack of one, written to `changes` and not to the weights."""

    rate: float
    changes: list[Tensor]

    def step(self, gradients: Sequence[Tensor]) -> None:
        for gradient, change in zip(gradients, self.changes, strict=True):
            torch.mul(gradient[0], -self.rate, out=change)

    def state(self, slot: int) -> None:
        """It keeps none."""
