"""What a defense is handed. Nothing here says who is malicious."""

from dataclasses import dataclass, fields
from typing import Literal

import torch
from torch import Tensor

Payload = Literal["weights", "logits"]


@dataclass(frozen=True)
class Updates:
    """One round's uploads in arrival order. Every field has one entry a row."""

    rows: Tensor
    """[n, d] and finite. Never change it in place."""
    clients: Tensor
    staleness: Tensor
    """Rounds that ended since the client's download, by the server's own record."""
    weights: Tensor
    """The weights of the closing mean, not normalised."""
    damping: Tensor
    """The factor by which the protocol shrinks each row before the aggregator."""

    @classmethod
    def fresh(cls, rows: Tensor) -> "Updates":
        """Rows from outside a run: one a client, none stale, all of equal weight."""
        clients = torch.arange(len(rows), device=rows.device)
        ones = torch.ones_like(clients, dtype=torch.float64)
        return cls(rows, clients, torch.zeros_like(clients), ones, ones)

    def __len__(self) -> int:
        return len(self.rows)

    def select(self, keep: Tensor) -> "Updates":
        if keep.all():
            return self
        return Updates(*(getattr(self, field.name)[keep] for field in fields(self)))
