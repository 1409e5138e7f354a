"""Models that define their training loss, for methods that run partly on the client."""

from collections.abc import Callable

from torch import Tensor, nn

from fedray.core.arrays import State


class SelfTrained(nn.Module):
    """Submodules with `stays_local = True` stay on each client, and are never uploaded."""

    one_by_one_because = "it brings its own training"
    personal = False
    """Whether local submodules affect predictions. Metrics are then means over clients' models."""

    def heed(self, feedback: State) -> None:
        """Called when a job begins, with the defense's feedback to this client."""

    def objective(
        self, inputs: Tensor, labels: Tensor, loss: Callable[[Tensor, Tensor], Tensor]
    ) -> tuple[Tensor, Tensor]:
        """Return a batch's loss to minimise, and the task's loss to record."""
        raise NotImplementedError

    def report(self) -> State:
        """Return what the client reports to the defense when its job ends."""
        return {}

    def views(self, inputs: Tensor) -> dict[str, Tensor]:
        """Return named transformations of the inputs, such as purified images, for the report."""
        return {}
