from pathlib import Path
from typing import Annotated, ClassVar, Literal

import numpy as np
import torch
from pydantic import Field, PrivateAttr
from torch import Tensor

from fedray.core.errors import InputError, under
from fedray.core.settings import FilePath, Positive
from fedray.core.updates import Updates
from fedray.models.base import Model
from fedray.papers.k_fedshield.detector import SHORTEST_CURVE, Detector, Feature, deviations
from fedray.policies.defenses.base import Context, Stage
from fedray.tasks.task import Task

ZETA = 1e-9


class KFedShield(Stage):
    """Leave out the clients whose reported loss curves look poisoned, and tell them to purify.

    With the model `dps` they do so from then on. Every update is judged afresh, so a client can be
    readmitted. Clients can forge their curves: see the attack `forged_losses`.
    """

    kind: str = "k_fedshield"
    per_client: ClassVar[bool] = True
    needs_reports: ClassVar[bool] = True

    detector: FilePath | None = None
    """A file from `fedray detector`. With none, the label-free rule flags a curve that lies
    `threshold` robust deviations above the round's median in any feature."""
    features: Annotated[list[Feature], Field(min_length=1)] = ["level"]
    """The curve's features: its `level`, or as in the paper its `first` and `second`
    differences."""
    threshold: Positive = 1.5
    aggregation: Literal["mean", "adaptive"] = "mean"
    """With `mean` this stage only filters. The paper's `adaptive` step is alpha x the updates' sum
    / sqrt(H), where H sums all their squares so far."""
    alpha: Positive = 0.01

    _learned: Detector | None = PrivateAttr(None)

    def check(self, model: Model, task: Task, seed: int) -> str | None:
        if self.detector is None:
            return None
        with under("detector"):
            self._learned = Detector.read(Path(self.detector))
            if (task.fingerprint, seed) in self._learned.shadows:
                raise InputError("it has learned this run's labels. Use other data or seeds.")
        return self._learned.digest

    def keep(self, updates: Updates, context: Context) -> Tensor:
        curves = [np.asarray(report.get("losses", [np.nan])) for report in updates.reports]
        scores = np.array([np.nan if np.isfinite(curve).all() else np.inf for curve in curves])
        long_enough = [len(curve) >= SHORTEST_CURVE for curve in curves]
        judged = np.flatnonzero(np.isnan(scores) & long_enough)
        if chosen := [curves[place] for place in judged]:
            score = self._learned.logits if self._learned else deviations
            scores[judged] = score(chosen, self.features)
        context.log(score=scores)
        flagged = scores > (0 if self._learned else self.threshold)
        for client in updates.clients.cpu().numpy()[flagged].tolist():
            context.tell(client, {"purify": True})
        return torch.from_numpy(~flagged)

    def aggregate(self, updates: Updates, context: Context) -> Tensor:
        # In float64, or one huge update would make H infinite and freeze the model permanently.
        squares: Tensor = context.state.get("squares", 0.0) + updates.rows.double().square().sum(0)
        context.state["squares"] = squares
        return self.alpha * updates.rows.double().sum(dim=0) / (squares.sqrt() + ZETA)

    def hooks(self) -> set[str]:
        return {"keep", "aggregate"} if self.aggregation == "adaptive" else {"keep"}

    def needs(self) -> tuple[int, str]:
        return super().needs() if self.detector else (3, "n >= 3")
