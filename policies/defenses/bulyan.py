import numpy as np
import torch
from torch import Tensor

from fedray.core import geometry
from fedray.core.arrays import Array
from fedray.core.settings import Whole
from fedray.core.updates import Updates
from fedray.policies.defenses.base import Context, Stage
from fedray.policies.defenses.krum import krum_scores


class Bulyan(Stage):
    """Pick n - 2f updates by repeated Krum. Per coordinate, average the n - 4f picked values that
    lie closest to their median.

    El Mhamdi et al., "The Hidden Vulnerability of Distributed Learning in Byzantium".
    """

    kind: str = "bulyan"
    f: Whole = 1
    """How many of a round's updates may be malicious."""

    def keep(self, updates: Updates, context: Context) -> Tensor:
        distances = geometry.squared_distances(updates.rows).cpu()
        left = np.ones(len(updates), dtype=bool)
        running = _RunningScores(distances.numpy(), len(updates) - self.f - 2)
        context.log(score=running.scores)
        for remaining in range(len(updates), 2 * self.f, -1):
            candidates = np.flatnonzero(left)
            if remaining - self.f - 2 >= 1:
                scores = running.scores[candidates]
            else:
                scores = krum_scores(distances[candidates][:, candidates], 1).numpy()
            # Of scores that differ only by rounding, the earliest arrival wins.
            picked = candidates[np.argmax(scores <= scores.min() * (1 + 1e-12))]
            left[picked] = False
            running.remove(picked)
        return torch.from_numpy(~left)

    def aggregate(self, updates: Updates, context: Context) -> Tensor:
        count = len(updates)

        def around_the_median(ranked: Tensor) -> Tensor:
            """They are neighbours in the sorted order, so only the first has to be found."""
            values, kept = ranked.double(), count - 2 * self.f
            median = (values[:, (count - 1) // 2, None] + values[:, count // 2, None]) / 2
            first = (median - values[:, : count - kept] > values[:, kept:] - median).sum(dim=1)
            closest = first[:, None] + torch.arange(kept, device=first.device)
            return values.gather(1, closest).mean(dim=1)

        return geometry.by_rank(updates.rows, around_the_median)

    def needs(self) -> tuple[int, str]:
        return 4 * self.f + 3, "n >= 4f+3"


class _RunningScores:
    """Krum's scores while rows are removed one by one, each time with one neighbour less.

    A row's sorted distances are the leaves of a tree of sums. Subtracting from a total instead
    would leave nothing of the small distances once a huge one had been in it.
    """

    def __init__(self, distances: Array, neighbours: int) -> None:
        count, self.leaves = len(distances), 1 << neighbours.bit_length()
        self.rows = np.arange(count)
        order = np.where(np.eye(count), -1, distances).argsort(axis=1)
        self.ranks = order.argsort(axis=1)
        self.tree = np.zeros((count, 2 * self.leaves))
        nearest = np.take_along_axis(distances, order[:, : neighbours + 1], axis=1)
        self.tree[:, self.leaves : self.leaves + neighbours + 1] = nearest
        for node in range(self.leaves - 1, 0, -1):
            self.tree[:, node] = self.tree[:, 2 * node] + self.tree[:, 2 * node + 1]
        # The ranks that count form a ring, in which the row itself, at 0, follows the farthest.
        ring = np.tile(np.arange(neighbours + 1), (count, 1))
        self.before, self.after = np.roll(ring, 1, axis=1), np.roll(ring, -1, axis=1)

    @property
    def scores(self) -> Array:
        return self.tree[:, 1]

    def remove(self, row: int) -> None:
        """Each other row loses this one, if it counted, and otherwise its farthest neighbour."""
        rows = self.rows = self.rows[self.rows != row]
        ranks = np.minimum(self.ranks[rows, row], self.before[rows, 0])
        before, after = self.before[rows, ranks], self.after[rows, ranks]
        self.after[rows, before], self.before[rows, after] = after, before
        nodes = self.leaves + ranks
        self.tree[rows, nodes] = 0
        for _ in range(self.leaves.bit_length() - 1):
            nodes //= 2
            self.tree[rows, nodes] = self.tree[rows, 2 * nodes] + self.tree[rows, 2 * nodes + 1]
