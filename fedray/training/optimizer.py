"""SGD and Adam as torch.optim defines them, for tensors whose first axis counts clients.

Products and sums are separate operations in a stack. Fused ones round differently in a vector
loop and in its scalar tail, which would tie a client's bits to its slot in the stack.
"""

from collections.abc import Sequence
from math import prod

import numpy as np
import torch
from torch import Tensor

from fedray.core.arrays import State
from fedray.core.layout import Layout
from fedray.training.settings import Train

BETA1, BETA2, EPSILON = 0.9, 0.999, 1e-8
PIECE = 2**18


class StackedOptimizer:
    def __init__(
        self, settings: Train, layout: Layout, weights: list[Tensor], states: Sequence[State | None]
    ) -> None:
        self.settings = settings
        # Another optimizer's state is of no use: its step count would undo Adam's bias correction.
        names = {"steps", *self._moment_names()}
        states = [
            state if settings.keep_optimizer and state and state.keys() == names else None
            for state in states
        ]
        self.weights = weights
        self.steps = np.array([state["steps"] if state else 0 for state in states])
        self.moments: dict[str, list[Tensor]] = {}
        self.flat: dict[str, Tensor] = {}
        """For a stack of one, each moment as one vector, of which `moments` holds views."""
        for name in self._moment_names():
            flat = np.zeros((len(states), layout.size), dtype=np.float32)
            for slot, state in enumerate(states):
                if state:
                    flat[slot] = state[name]
            whole = torch.from_numpy(flat).to(weights[0].device)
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
        settings, count = self.settings, len(gradients[0])
        self.steps[:count] += 1
        corrections = None if settings.optimizer == "sgd" else self._bias_corrections(count)
        for index, gradient in enumerate(gradients):
            weight = self.weights[index][:count]
            if settings.weight_decay and settings.optimizer == "adamw":
                weight.mul_(1 - settings.rate * settings.weight_decay)
            elif settings.weight_decay:
                gradient = gradient + weight * settings.weight_decay

            if corrections is not None and len(self.steps) == 1:
                self._adam_alone(index, gradient, *corrections.flatten().tolist())
                continue
            if corrections is not None:
                rate, root = corrections.view(2, count, *[1] * (weight.ndim - 1))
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
                weight.sub_(gradient, alpha=settings.rate)
            else:
                weight.sub_(gradient * settings.rate)

    def _adam_alone(self, index: int, gradient: Tensor, rate: float, root: float) -> None:
        """A client that trains alone has no slot, so it can use the fused operations."""
        whole = self.weights[index], self.moments["mean"][index], self.moments["square"][index]
        # In pieces, which stay in the cache and need no large scratch tensor.
        rows = max(1, PIECE // prod(gradient.shape[2:]))
        pieces = [torch.atleast_2d(tensor).split(rows, dim=1) for tensor in (*whole, gradient)]
        for weight, mean, square, gradient in zip(*pieces, strict=True):
            mean.lerp_(gradient, 1 - BETA1)
            square.mul_(BETA2).addcmul_(gradient, gradient, value=1 - BETA2)
            weight.addcdiv_(mean, square.sqrt().add_(EPSILON * root), value=-rate * root)

    def _bias_corrections(self, count: int) -> Tensor:
        steps = self.steps[:count].tolist()
        rates = [self.settings.rate / (1 - BETA1**step) for step in steps]
        roots = [(1 - BETA2**step) ** 0.5 for step in steps]
        return self.weights[0].new_tensor([rates, roots])

    def state(self, slot: int) -> State | None:
        if not self.settings.keep_optimizer:
            return None
        moments = self.flat or {
            name: torch.cat([part[slot].reshape(-1) for part in parts])
            for name, parts in self.moments.items()
        }
        arrays = {name: moment.cpu().numpy() for name, moment in moments.items()}
        return {"steps": int(self.steps[slot]), **arrays}
