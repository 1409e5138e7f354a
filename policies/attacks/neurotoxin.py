"""Neurotoxin: a durable backdoor in the coordinates that honest training rarely changes."""

from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np
import torch
from torch import Tensor

from fedray.core.payload import PayloadKind
from fedray.core.settings import Fraction
from fedray.policies.attacks.base import Attack, LocalView
from fedray.training.steering import Steering, Trainee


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
        total = torch.cat([torch.zeros_like(tensor).flatten() for tensor in trainee.download])
        for inputs, labels in trainee.clean_batches():
            loss = trainee.loss(trainee.model(inputs), labels).mean()
            gradients = torch.autograd.grad(loss, trainee.parameters, materialize_grads=True)
            total += torch.cat([gradient.flatten() for gradient in gradients])
        if self.accumulate:
            total += torch.tensor(view.state.get("gradient", 0.0)).to(total)
            view.state["gradient"] = total.cpu().numpy()

        sizes = [tensor.numel() for tensor in trainee.download]
        ranked = total.split(sizes) if self.scope == "tensor" else (total,)
        masks = torch.cat([self._smallest(part) for part in ranked]).split(sizes)
        return _Masked(list(masks))

    def _smallest(self, gradient: Tensor) -> Tensor:
        """Mask the smallest magnitudes; the first wins a tie. A full sort would be too slow."""
        sizes, count = gradient.abs().cpu().numpy(), round(self.keep * len(gradient))
        edge = np.partition(sizes, count - 1)[count - 1] if count else -1
        mask = sizes < edge
        mask[np.flatnonzero(sizes == edge)[: count - mask.sum()]] = True
        return torch.from_numpy(mask).to(gradient.device)


@dataclass
class _Masked(Steering):
    masks: list[Tensor]

    def gradients(self, gradients: list[Tensor]) -> list[Tensor]:
        pairs = zip(gradients, self.masks, strict=True)
        return [gradient * mask.view(gradient.shape) for gradient, mask in pairs]
