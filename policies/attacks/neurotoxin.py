"""Neurotoxin: a durable backdoor in the coordinates that honest training rarely changes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np
import torch
from torch import Tensor

from fedray.core.payload import PayloadKind
from fedray.core.settings import Fraction
from fedray.policies.attacks.base import Attack, LocalView
from fedray.training.steering import Steering, Trainee

PIECE = 2**22


class Neurotoxin(Attack):
    """Train only the coordinates that honest training moves least, so that a backdoor lasts.

    They are found from the summed gradient of the attacker's clean rows at the download. Zhang
    et al., "Neurotoxin: Durable Backdoors in Federated Learning".
    """

    kind: str = "neurotoxin"
    only_for: ClassVar[PayloadKind | None] = "weights"
    keep: Fraction = 0.95
    """The share of coordinates that it trains; 1 is the plain attack."""
    scope: Literal["model", "tensor"] = "model"
    """Where coordinates are ranked."""
    accumulate: bool = False
    """Rank by the sum over all of this client's attacked jobs so far."""

    def steer(self, trainee: Trainee, view: LocalView) -> Steering:
        sizes = [tensor.numel() for tensor in trainee.parameters]
        total = trainee.parameters[0].new_zeros(sum(sizes))
        for inputs, labels in trainee.clean_batches():
            _add_gradients(total.split(sizes), trainee, inputs, labels)
        if self.accumulate:
            total += torch.tensor(view.state.get("gradient", 0.0)).to(total)
            view.state["gradient"] = total.to("cpu", copy=True).numpy()

        ranked = total.abs_().split(sizes) if self.scope == "tensor" else (total.abs_(),)
        masks = [_smallest(part, round(self.keep * len(part))) for part in ranked]
        return _Masked(list(torch.cat(masks).split(sizes)))


def _add_gradients(
    sums: Sequence[Tensor], trainee: Trainee, inputs: Tensor, labels: Tensor
) -> None:
    loss = trainee.loss(trainee.model(inputs), labels).mean()
    gradients = torch.autograd.grad(loss, trainee.parameters, materialize_grads=True)
    for total, gradient in zip(sums, gradients, strict=True):
        total.add_(gradient.flatten())


def _smallest(magnitudes: Tensor, count: int) -> Tensor:
    """Mask the `count` smallest; the first wins a tie. A sort would take three more copies."""
    edge = _kth_smallest(magnitudes, count) if count else -1
    mask: Tensor = magnitudes < edge
    pieces = mask.split(PIECE)
    ties_wanted = count - sum(piece.count_nonzero() for piece in pieces)
    for piece, values in zip(pieces, magnitudes.split(PIECE), strict=True):
        ties = (values == edge).cumsum(0)
        piece |= (values == edge) & (ties <= ties_wanted)
        ties_wanted = ties_wanted - ties[-1:].sum()
    return mask


def _kth_smallest(magnitudes: Tensor, k: int) -> Tensor:
    if magnitudes.is_cpu:
        return torch.tensor(np.partition(magnitudes.numpy(), k - 1)[k - 1])
    # Floats from 0 up sort as their bits do, so the answer can be found bit by bit.
    pieces = magnitudes.view(torch.int32).split(PIECE)
    found: Tensor = pieces[0].new_zeros(())
    for bit in reversed(range(31)):
        below = sum((piece < found + 2**bit).count_nonzero() for piece in pieces)
        found = torch.where(torch.as_tensor(below) < k, found + 2**bit, found)
    return found.view(torch.float32)


@dataclass
class _Masked(Steering):
    masks: list[Tensor]

    def gradients(self, gradients: list[Tensor]) -> list[Tensor]:
        # One at a time, so that each old gradient is freed before the next is made.
        for index, mask in enumerate(self.masks):
            gradients[index] = gradients[index] * mask.view(gradients[index].shape)
        return gradients
