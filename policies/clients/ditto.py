from torch import Tensor

from fedray.core.settings import NonNegative
from fedray.policies.clients.fedprox import Proximal
from fedray.training.algorithm import ClientAlgorithm
from fedray.training.steering import Steering


class Ditto(ClientAlgorithm):
    """Beside its ordinary update, each client trains a model v of its own, with mu / 2 x
    |v - download|^2 added to the loss. It starts at the client's first download and is never sent.

    `personal_accuracy` and `personal_spread` are the mean and the standard deviation over up to 32
    honest clients. Each is scored on the held-out rows, weighted to its own mix of labels. Li et
    al., "Ditto: Fair and Robust Federated Learning Through Personalization".
    """

    kind: str = "ditto"
    mu: NonNegative = 1.0
    """The paper's lambda. With 0 each client trains alone."""

    def personalize(self, parameters: list[Tensor], download: list[Tensor]) -> Steering:
        return Proximal(parameters, download, self.mu)
