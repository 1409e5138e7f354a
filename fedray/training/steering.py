"""Hooks into a client's training loop, for client algorithms and for attacks."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from torch import Tensor, nn

from fedray.core.arrays import State


@dataclass(frozen=True)
class Trainee:
    """One client as its training begins."""

    model: nn.Module
    parameters: list[Tensor]
    download: list[Tensor]
    """The parameters as they were received."""
    clean_batches: Callable[[], Iterator[tuple[Tensor, Tensor]]]
    """One pass over the client's own rows."""
    loss: Callable[[Tensor, Tensor], Tensor]
    """One an example, from outputs and labels."""

    def drift(self) -> list[Tensor]:
        return [now - then for now, then in zip(self.parameters, self.download, strict=True)]


class Steering:
    """For one job. Each method leaves training as it is unless overridden."""

    def loss(self, loss: Tensor, inputs: Tensor, labels: Tensor) -> Tensor:
        return loss

    def gradients(self, gradients: list[Tensor]) -> list[Tensor]:
        return gradients

    def after_step(self) -> None:
        """Runs without autograd, and may change the parameters in place."""

    def finish(self, report: State) -> State:
        """What the client reports to the defense, once the job has ended."""
        return report


Steer = Callable[[Trainee], list[Steering]]
