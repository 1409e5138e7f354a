from typing import ClassVar

import torch
from torch import Tensor

from fedray.core import geometry
from fedray.core.updates import Payload, Updates
from fedray.policies.stage import Context, Stage


class FoolsGold(Stage):
    """Weigh down clients whose summed updates resemble another's, as those of sybils do.

    A weight of 0 counts as a rejection, and the weights are normalised. It keeps a vector for
    every client, and mistakes honest clients with like data for sybils. Fung et al., "Mitigating
    Sybils in Federated Learning Poisoning".
    """

    kind: str = "foolsgold"
    only_for: ClassVar[Payload | None] = "weights"
    per_client: ClassVar[bool] = True
    compares: ClassVar[bool] = True

    def keep(self, updates: Updates, context: Context) -> Tensor:
        for client, row in zip(updates.clients.tolist(), updates.rows, strict=True):
            context.state[str(client)] = context.state.get(str(client), 0.0) + row
        # A client that stands twice in a buffer is no sybil of itself.
        clients, places = updates.clients.unique(return_inverse=True)
        histories = torch.stack([context.state[str(client)] for client in clients.tolist()])
        weights = _weights(geometry.cosines(histories).fill_diagonal_(0))[places]
        context.notes["weights"] = weights[weights > 0]
        return weights > 0

    def aggregate(self, updates: Updates, context: Context) -> Tensor:
        return geometry.mean(updates.rows, context.notes["weights"])


def _weights(cosines: Tensor) -> Tensor:
    closest = cosines.amax(dim=1)
    pardon = torch.where(closest[:, None] < closest[None], closest[:, None] / closest[None], 1.0)
    distinct = (1 - (cosines * pardon).amax(dim=1)).clamp(0, 1)
    scaled = (distinct / distinct.max().clamp_min(1e-12)).clamp_max(0.99)
    return (scaled.logit() + 0.5).clamp(0, 1)
