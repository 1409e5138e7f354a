"""The updates that a defense receives. Nothing here says who is malicious."""

from dataclasses import dataclass, replace
from itertools import compress

import torch
from torch import Tensor

from fedray.core.arrays import State


@dataclass(frozen=True)
class Updates:
    """One round's uploads in arrival order. Each field has one entry a row, on the rows' device."""

    rows: Tensor
    """[n, d] and finite. Never change it in place."""
    clients: Tensor
    staleness: Tensor
    """Rounds that ended since the client's download, by the server's own record."""
    weights: Tensor
    """Each row's weight in the mean, not normalised."""
    damping: Tensor
    """The factor by which the protocol shrinks each row before the aggregator."""
    reports: tuple[State, ...] = ()
    """What each client reports of its job, such as its `losses`. An attacker can forge it."""

    @classmethod
    def fresh(cls, rows: Tensor) -> "Updates":
        """Rows from outside a run: one per client, none stale, all of equal weight."""
        clients = torch.arange(len(rows), device=rows.device)
        ones = torch.ones_like(clients, dtype=torch.float64)
        return cls(rows, clients, torch.zeros_like(clients), ones, ones)

    def __len__(self) -> int:
        return len(self.rows)

    def select(self, keep: Tensor) -> "Updates":
        keep = keep.cpu()
        tensors = self.rows, self.clients, self.staleness, self.weights, self.damping
        index = keep.nonzero()[:, 0].to(self.rows.device)
        rows, clients, staleness, weights, damping = (one.index_select(0, index) for one in tensors)
        reports = tuple(compress(self.reports, keep.tolist()))
        return Updates(rows, clients, staleness, weights, damping, reports)

    def merge(self, groups: Tensor) -> "Updates":
        """Replace each group, numbered from 0, by its mean, with weight 1 and client -1.

        A merged row has its members' mean damping and their largest staleness.
        """
        members = torch.nn.functional.one_hot(groups).T.to(self.rows.device)
        shares = members.double() / members.sum(dim=1, keepdim=True)
        staleness = (members * self.staleness).amax(dim=1)
        rows, damping = shares.to(self.rows) @ self.rows, shares @ self.damping
        return Updates(
            rows, torch.full_like(staleness, -1), staleness, torch.ones_like(damping), damping
        )

    def damped(self) -> "Updates":
        rows = self.rows * self.damping.to(self.rows)[:, None]
        return replace(self, rows=rows, damping=torch.ones_like(self.damping))
