"""Models that bring their own training, for methods that live partly on the client."""

from collections.abc import Callable

from torch import Tensor, nn

from fedray.core.arrays import State


class SelfTrained(nn.Module):
    """Its submodules with `stays_local = True` are each client's own, and never travel."""

    one_by_one_because = "it brings its own training"
    personal = False
    """Whether those shape its predictions, so that metrics are means over the clients' models."""

    def heed(self, feedback: State) -> None:
        """Called as a job begins, with all that the defense has told this client."""

    def objective(
        self, inputs: Tensor, labels: Tensor, loss: Callable[[Tensor, Tensor], Tensor]
    ) -> tuple[Tensor, Tensor]:
        """A batch's loss to lower, and the task's loss to record."""
        raise NotImplementedError

    def report(self) -> State:
        """What the client tells the defense when its job ends."""
        return {}

    def views(self, inputs: Tensor) -> dict[str, Tensor]:
        """What it turns inputs into on the client, by name, for a report to show."""
        return {}
