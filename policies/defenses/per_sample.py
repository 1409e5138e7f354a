"""Rules for logits that treat each public row by itself."""

from typing import ClassVar

import torch
from torch import Tensor

from fedray.core.payload import PayloadKind
from fedray.core.settings import Whole
from fedray.core.updates import Updates
from fedray.policies.defenses.base import Context, Stage

SMALLEST_PROBABILITY = 1e-8


def _per_sample(flat: Tensor, context: Context) -> Tensor:
    [shape] = context.server.layout.shapes.values()
    return flat.reshape(*flat.shape[:-1], *shape)


def _as_logits(probabilities: Tensor) -> Tensor:
    """The logits with mean zero whose softmax they are, so that any distillation loss applies."""
    logs = probabilities.clamp_min(SMALLEST_PROBABILITY).log()
    return (logs - logs.mean(dim=-1, keepdim=True)).flatten()


class Softmax(Stage):
    """Later stages see probabilities, so that no upload can be larger than another.

    Their aggregate is turned back into logits.
    """

    kind: str = "softmax"
    only_for: ClassVar[PayloadKind | None] = "logits"
    applies_softmax: ClassVar[bool] = True

    def transform(self, updates: Updates, context: Context) -> Tensor:
        return _per_sample(updates.rows, context).softmax(dim=-1).flatten(1)

    def adjust(self, aggregate: Tensor, updates: Updates, context: Context) -> Tensor:
        return _as_logits(_per_sample(aggregate, context))


class Cronus(Stage):
    """For each public row, f times: drop the client whose probabilities lie farthest from the
    mean along their direction of greatest variance. Average the rest.

    A simplified filter in the manner of Chang et al.'s Cronus, not that paper's algorithm. It
    judges single rows, so it rejects no update.
    """

    kind: str = "cronus"
    only_for: ClassVar[PayloadKind | None] = "logits"
    applies_softmax: ClassVar[bool] = True
    compares: ClassVar[bool] = True
    f: Whole = 1

    def aggregate(self, updates: Updates, context: Context) -> Tensor:
        votes = _per_sample(updates.rows, context).double().softmax(dim=-1).transpose(0, 1)
        samples, clients, classes = votes.shape
        for left in range(clients, clients - self.f, -1):
            centred = votes - votes.mean(dim=1, keepdim=True)
            # The first left singular vector holds each client's coordinate along that direction.
            places = torch.linalg.svd(centred, full_matrices=False).U[:, :, 0]
            others = torch.arange(left - 1, device=votes.device)
            stays = others + (others >= places.abs().argmax(dim=1)[:, None])
            votes = votes.gather(1, stays[..., None].expand(samples, -1, classes))
        return _as_logits(votes.mean(dim=1)).to(updates.rows.dtype)

    def needs(self) -> tuple[int, str]:
        return 2 * self.f + 1, "n > 2f"
