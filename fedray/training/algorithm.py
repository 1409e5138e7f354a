"""The interface of a client algorithm. The algorithms are in `fedray.policies.clients`."""

from typing import Annotated, ClassVar

from torch import Tensor

from fedray.core.kinds import Family, Kind
from fedray.training.steering import Steering

ALGORITHMS = Family("algorithms", "client algorithm", default="fedavg")


class ClientAlgorithm(Kind):
    """How a client's local training differs from its optimizer's plain steps."""

    family: ClassVar[Family] = ALGORITHMS
    stackable: ClassVar[bool] = False
    """Whether it only changes gradients, value by value, so that many clients can train at once.
    Parameters and gradients then have a first axis of clients, and those who have finished are
    missing from the end of the gradients."""

    def start(self, parameters: list[Tensor]) -> Steering:
        """Called as a job begins, with the parameters that train. Returns the job's hooks."""
        return Steering()

    @property
    def is_plain(self) -> bool:
        return type(self).start is ClientAlgorithm.start


AnyAlgorithm = Annotated[ClientAlgorithm, ALGORITHMS]
