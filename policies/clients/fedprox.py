"""FedProx: local training with a proximal term."""

from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from fedray.core.settings import Positive
from fedray.training.algorithm import ClientAlgorithm, ClientView
from fedray.training.steering import Steering


class FedProx(ClientAlgorithm):
    """Adds mu / 2 x |weights - download|^2 to the loss, which keeps clients near the global model.

    Li et al., "Federated Optimization in Heterogeneous Networks".
    """

    kind: str = "fedprox"
    stackable: ClassVar[bool] = True
    mu: Positive = 0.01

    def start(self, parameters: list[Tensor], view: ClientView) -> Steering:
        return Proximal(parameters, [tensor.detach().clone() for tensor in parameters], self.mu)


@dataclass
class Proximal(Steering):
    parameters: list[Tensor]
    download: list[Tensor]
    mu: float

    @torch.no_grad()
    def gradients(self, gradients: list[Tensor]) -> list[Tensor]:
        for index, (now, then) in enumerate(zip(self.parameters, self.download, strict=True)):
            active = slice(len(gradients[index])) if now.ndim else ...
            gradients[index] = gradients[index] + (now[active] - then[active]) * self.mu
        return gradients
