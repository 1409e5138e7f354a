import torch
from torch import Tensor

from fedray.core import geometry
from fedray.core.errors import InputError
from fedray.core.settings import Count, Positive
from fedray.core.updates import Updates
from fedray.policies.stage import Context, Stage


class Clip(Stage):
    """Scale each update u by min(1, bound / |u|), with the norm over the whole model.

    Sun et al., "Can You Really Backdoor Federated Learning?"
    """

    kind: str = "clip"
    bound: Positive = 1.0
    """The largest norm that passes unchanged."""

    def transform(self, updates: Updates, context: Context) -> Tensor:
        return geometry.clip(updates.rows, self.bound)

    def enforced_bound(self) -> float:
        return self.bound


class CenteredClipping(Stage):
    """Repeat v += mean of clip(u - v, tau), with v starting at the previous round's output.

    Karimireddy et al., "Learning from History for Byzantine Robust Optimization".
    """

    kind: str = "centered_clipping"
    tau: Positive = 10.0
    """The clipping radius. The paper's 10 was meant for gradients: set it near an update's norm."""
    iterations: Count = 3
    center: list[float] | None = None
    """Where v starts in the first round; by default at zero."""

    def aggregate(self, updates: Updates, context: Context) -> Tensor:
        rows = updates.rows
        center: Tensor | None = context.state.get("center")
        if center is None:
            center = rows.new_tensor(self.center) if self.center else torch.zeros_like(rows[0])
        if center.shape != rows[0].shape:
            raise InputError(f"`center` has {len(center)} values, and an update {rows.shape[1]}.")
        for _ in range(self.iterations):
            center = center + geometry.mean(geometry.clip(rows - center, self.tau))
        context.state["center"] = center
        return center
