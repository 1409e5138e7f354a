"""Worker momentum: clients average their gradients before the defense sees them."""

from dataclasses import dataclass
from typing import ClassVar

from torch import Tensor

from fedray.core.arrays import State
from fedray.core.errors import InputError
from fedray.core.settings import BelowOne
from fedray.training.algorithm import ClientAlgorithm, ClientView, LocalOptimizer
from fedray.training.steering import Steering


class WorkerMomentum(ClientAlgorithm):
    """A job is one batch. The client sets m = beta x m + (1 - beta) x its gradient, from m = 0, and
    uploads -lr x m. That narrows the honest spread, in which attackers hide.

    Karimireddy et al., "Learning from History for Byzantine Robust Optimization".
    """

    kind: str = "worker_momentum"
    most_steps: ClassVar[int | None] = 1
    beta: BelowOne = 0.9

    def check(self, train: LocalOptimizer) -> None:
        if train.optimizer != "sgd" or train.momentum:
            raise InputError("worker_momentum needs SGD with no `momentum` of its own.")

    def start(self, parameters: list[Tensor], view: ClientView) -> Steering:
        return _Averaged(view.state, self.beta)


@dataclass
class _Averaged(Steering):
    state: State
    beta: float

    def gradients(self, gradients: list[Tensor]) -> list[Tensor]:
        before = self.state.get("momentum", [0.0] * len(gradients))
        pairs = zip(before, gradients, strict=True)
        self.state["momentum"] = [self.beta * old + (1 - self.beta) * new for old, new in pairs]
        return list(self.state["momentum"])
