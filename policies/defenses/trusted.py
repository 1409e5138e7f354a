"""Rules that compare each update with one that the server trains on `data.trusted_fraction`."""

from typing import ClassVar

import torch
from torch import Tensor

from fedray.core import geometry
from fedray.core.settings import Count, NonNegative
from fedray.core.updates import Updates
from fedray.policies.defenses.base import Context, Stage


class FlTrust(Stage):
    """Scale each update to the norm of the server's update, and weight it by max(0, their cosine).

    Cao et al., "FLTrust: Byzantine-robust Federated Learning via Trust Bootstrapping".
    """

    kind: str = "fltrust"
    needs_trusted: ClassVar[bool] = True

    def keep(self, updates: Updates, context: Context) -> Tensor:
        trusted = context.trusted_update()
        trust = geometry.cosines(torch.cat([updates.rows, trusted[None]]))[-1, :-1].cpu()
        context.notes.update(trust=trust[trust > 0], norm=geometry.norms(trusted[None]))
        context.log(score=-trust)
        return trust > 0

    def transform(self, updates: Updates, context: Context) -> Tensor:
        factors: Tensor = context.notes["norm"] / geometry.norms(updates.rows)
        return updates.rows * factors.to(updates.rows)[:, None]

    def aggregate(self, updates: Updates, context: Context) -> Tensor:
        return geometry.mean(updates.rows, context.notes["trust"])


class AflGuard(Stage):
    """Accept an update u if |u - s| <= tolerance x |s|, where s is the server's update.

    Fang et al., "AFLGuard: Byzantine-robust Asynchronous Federated Learning".
    """

    kind: str = "aflguard"
    needs_trusted: ClassVar[bool] = True
    tolerance: NonNegative = 1.5
    """The paper's lambda."""
    refresh: Count = 10
    """Rounds after which the server trains its update again."""

    def keep(self, updates: Updates, context: Context) -> Tensor:
        round_, state = context.server.round, context.state
        if not state or round_ - state["round"] >= self.refresh:
            state.update(round=round_, own=context.trusted_update())
        trusted: Tensor = state["own"]
        distances, length = geometry.norms(updates.rows - trusted), geometry.norms(trusted[None])
        context.log(score=distances / length)
        return distances <= self.tolerance * length
