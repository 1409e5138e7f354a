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
    """Who sent each row; -1 for a row that stands for several."""
    staleness: Tensor
    """Rounds that ended since the client's download, by the server's own record."""
    versions: Tensor
    """The version that each update started from. Version n is the model after round n."""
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
        zeros = torch.zeros_like(clients)
        return cls(rows, clients, zeros, zeros, ones, ones)

    def __len__(self) -> int:
        return len(self.rows)

    def select(self, keep: Tensor) -> "Updates":
        """Only the rows where `keep` is true."""
        keep = keep.cpu()
        index = keep.nonzero()[:, 0].to(self.rows.device)
        tensors = {name: one for name, one in vars(self).items() if isinstance(one, Tensor)}
        selected = {name: tensor.index_select(0, index) for name, tensor in tensors.items()}
        return Updates(**selected, reports=tuple(compress(self.reports, keep.tolist())))

    def merge(self, groups: Tensor) -> "Updates":
        """Replace each group, numbered from 0, by its mean, with weight 1 and client -1.

        A merged row has its members' mean damping and the staleness and version of the stalest.
        """
        members = torch.nn.functional.one_hot(groups).T.to(self.rows.device)
        shares = members.double() / members.sum(dim=1, keepdim=True)
        staleness, stalest = (members * (self.staleness + 1) - 1).max(dim=1)
        rows, damping = shares.to(self.rows) @ self.rows, shares @ self.damping
        nobody, versions = torch.full_like(staleness, -1), self.versions[stalest]
        return Updates(rows, nobody, staleness, versions, torch.ones_like(damping), damping)

    def damped(self) -> "Updates":
        """With each row multiplied by its damping."""
        rows = self.rows * self.damping.to(self.rows)[:, None]
        return replace(self, rows=rows, damping=torch.ones_like(self.damping))
