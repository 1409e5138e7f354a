from typing import ClassVar, Literal

from torch import Tensor

from fedray.core import geometry
from fedray.core.settings import Count, Positive
from fedray.core.updates import Updates
from fedray.policies.stage import Context, Stage

MOST_ITERATIONS = 3000
TOLERANCE = 1e-10


class GeometricMedian(Stage):
    """Weiszfeld's steps towards the point with the least summed distance to the updates: the mean
    with weights 1 / max(nu, distance).

    A few steps from the mean only approximate it, and a huge update still drags them along.
    Pillutla et al., "Robust Aggregation for Federated Learning".
    """

    kind: str = "geometric_median"
    compares: ClassVar[bool] = True
    iterations: Count = 4
    nu: Positive = 1e-5
    init: Literal["mean", "median"] = "mean"
    converged: bool = False
    """Go on until the point stops moving, whatever `iterations` says."""

    def aggregate(self, updates: Updates, context: Context) -> Tensor:
        rows = updates.rows
        point = geometry.mean(rows) if self.init == "mean" else geometry.median(rows)
        tolerance = max(TOLERANCE, 1e-6 * (rows.element_size() < 8))
        for _ in range(MOST_ITERATIONS if self.converged else self.iterations):
            distances = geometry.norms(rows - point)
            before, point = point, geometry.mean(rows, 1 / distances.clamp_min(self.nu))
            if (
                self.converged
                and geometry.norms((point - before)[None]) <= tolerance * distances.median()
            ):
                break
        return point
