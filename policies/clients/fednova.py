from torch import Tensor

from fedray.core.errors import InputError
from fedray.training.algorithm import ClientAlgorithm, LocalOptimizer, RoundView


class FedNova(ClientAlgorithm):
    """Scales each update by (the weighted mean of all a) / its own a, so that clients who take more
    steps don't pull harder. After K steps with momentum m, a is the sum of (1 - m^k) / (1 - m) for
    k from 1 to K.

    The server works out K from the client's rows. Wang et al., "Tackling the Objective
    Inconsistency Problem in Heterogeneous Federated Optimization".
    """

    kind: str = "fednova"

    def check(self, train: LocalOptimizer) -> None:
        if train.optimizer != "sgd" or (train.momentum and train.keep_optimizer):
            raise InputError("fednova's formula needs SGD whose momentum starts at 0 in each job.")

    def scales(self, view: RoundView) -> Tensor:
        steps, momenta = view.steps, view.momenta
        lengths = (steps - momenta * (1 - momenta**steps) / (1 - momenta)) / (1 - momenta)
        scales: Tensor = (view.weights * lengths).sum() / view.weights.sum() / lengths
        return scales
