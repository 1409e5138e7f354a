"""SCAFFOLD: control variates against client drift."""

from dataclasses import dataclass

import torch
from torch import Tensor

from fedray.core.arrays import State
from fedray.core.errors import InputError
from fedray.training.algorithm import ClientAlgorithm, ClientView, LocalOptimizer, RoundView
from fedray.training.steering import Steering


class Scaffold(ClientAlgorithm):
    """Each step uses g - c_i + c. After K steps at the rate r that gave the update u, the client
    sets c_i to c_i - c - u / (K r), and the server's c is the mean of all clients' c_i.

    The server works out each new c_i from the uploaded u, and keeps one vector for each client.
    With a defense, the round's c_i pass a second copy of the chain, and its aggregate is stored for
    each of them. Traffic doubles in both directions. Karimireddy et al., "SCAFFOLD: Stochastic
    Controlled Averaging for Federated Learning", option II.
    """

    kind: str = "scaffold"

    def check(self, train: LocalOptimizer) -> None:
        if train.optimizer != "sgd" or train.momentum or not train.rate:
            raise InputError("scaffold's formula needs SGD without momentum, at a rate above 0.")

    def start(self, parameters: list[Tensor], view: ClientView) -> Steering:
        own = view.state.get("variate") or [torch.zeros_like(one) for one in view.received]
        view.sent = [mine - shared for mine, shared in zip(own, view.received, strict=True)]
        return _Corrected(parameters, [tensor.detach().clone() for tensor in parameters], view)

    def gradients_of(self, updates: Tensor, sent: Tensor, view: RoundView) -> Tensor:
        return sent - updates / (view.steps * view.rates).to(updates)[:, None]

    def broadcast(self, gradients: Tensor, previous: Tensor, view: RoundView) -> Tensor:
        # In float64, so that rounding does not add up over the rounds.
        total: Tensor = view.state.get("total", torch.zeros_like(previous, dtype=torch.float64))
        for client, variate in zip(view.clients, gradients, strict=True):
            total = total + variate - view.state.get(str(client), 0.0)
            view.state[str(client)] = variate.clone()
        view.state["total"] = total
        return total / view.population


@dataclass
class _Corrected(Steering):
    parameters: list[Tensor]
    download: list[Tensor]
    view: ClientView

    def gradients(self, gradients: list[Tensor]) -> list[Tensor]:
        return [one - drift for one, drift in zip(gradients, self.view.sent, strict=True)]

    @torch.no_grad()
    def finish(self, report: State) -> State:
        length = self.view.steps * self.view.rate
        parts = zip(self.view.sent, self.parameters, self.download, strict=True)
        self.view.state["variate"] = [drift - (now - then) / length for drift, now, then in parts]
        return report
