"""Rules that look for the n - f updates that lie together."""

import torch
from torch import Tensor

from fedray.core import geometry
from fedray.core.settings import Whole
from fedray.core.updates import Updates
from fedray.policies.defenses.base import Context, Stage


class Majority(Stage):
    f: Whole = 1
    """How many of a round's updates may be malicious."""

    def needs(self) -> tuple[int, str]:
        return 2 * self.f + 1, "n > 2f"

    def nearest(self, distances: Tensor) -> tuple[Tensor, Tensor]:
        """For each row its n - f nearest, itself included: squared distances, and row numbers."""
        distances, order = distances.sort(dim=1, stable=True)
        return distances[:, : len(order) - self.f], order[:, : len(order) - self.f]


class Nnm(Majority):
    """Replace each update by the mean of its n - f nearest, itself included. Put a rule after it.

    Allouah et al., "Fixing by Mixing: A Recipe for Optimal Byzantine ML under Heterogeneity".
    """

    kind: str = "nnm"

    def transform(self, updates: Updates, context: Context) -> Tensor:
        _, neighbours = self.nearest(geometry.squared_distances(updates.rows))
        mixing = updates.rows.new_zeros(len(updates), len(updates))
        return mixing.scatter_(1, neighbours, 1 / neighbours.shape[1]) @ updates.rows


class Ios(Majority):
    """f times, drop the update that is farthest from the mean of those left.

    Wu et al., "Byzantine-Resilient Decentralized Stochastic Optimization with Robust Aggregation
    Rules", here on a server and unweighted.
    """

    kind: str = "ios"

    def keep(self, updates: Updates, context: Context) -> Tensor:
        distances = geometry.squared_distances(updates.rows).cpu()
        keep = torch.ones(len(updates), dtype=torch.bool)
        context.log(score=distances.mean(dim=1))
        for _ in range(self.f):
            # The farthest from the mean has the largest sum of squared distances to the rest.
            keep[distances[:, keep].sum(dim=1).masked_fill(~keep, -1).argmax()] = False
        return keep

    def survivors(self, count: int) -> int:
        return count - self.f


class OneCenter(Majority):
    """Keep the n - f updates in the smallest ball around one of them.

    Yi et al.'s 1-center clustering with outliers (AAAI 2024), without their second phase.
    """

    kind: str = "one_center"

    def keep(self, updates: Updates, context: Context) -> Tensor:
        distances = geometry.squared_distances(updates.rows).cpu()
        nearest, neighbours = self.nearest(distances)
        center, keep = self.cost(nearest).argmin(), torch.zeros(len(updates), dtype=torch.bool)
        keep[neighbours[center]] = True
        context.log(score=distances[center])
        return keep

    def cost(self, distances: Tensor) -> Tensor:
        return distances[:, -1]

    def survivors(self, count: int) -> int:
        return count - self.f


class OneMean(OneCenter):
    """Keep the n - f updates whose squared distances to one of them sum lowest.

    Yi et al.'s 1-mean clustering with outliers (AAAI 2024), without their second phase.
    """

    kind: str = "one_mean"

    def cost(self, distances: Tensor) -> Tensor:
        return distances.sum(dim=1)
