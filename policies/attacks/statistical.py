"""Untargeted attacks that hide among the honest updates whose mean and deviation they know."""

from statistics import NormalDist
from typing import ClassVar, Literal

import torch
from torch import Tensor

from fedray.core import geometry
from fedray.core.errors import InputError
from fedray.core.settings import Count, NonNegative
from fedray.policies.attack import InformedAttack, UploadView
from fedray.tasks.task import Task


class Alie(InformedAttack):
    """Send mean - z x deviation of the honest updates, per coordinate.

    Baruch et al., "A Little Is Enough: Circumventing Defenses For Distributed Learning".
    """

    kind: str = "alie"
    z: float | None = None
    """By default the paper's quantile of (n - f - s) / (n - f), with s = floor(n / 2) + 1 - f.
    That is 0 for 2 attackers of 10 and negative for 1, so give it for small rounds."""
    n: Count | None = None
    """For the default z; by default the updates a round."""
    f: Count | None = None
    """For the default z; by default the group's updates in a round."""
    ddof: Literal[0, 1] = 1

    def forge(self, seen: Tensor, view: UploadView) -> Tensor | None:
        z = self.z if self.z is not None else self.quantile(view.updates, view.attackers)
        return None if z is None else seen.mean(dim=0) - z * seen.std(dim=0, correction=self.ddof)

    def quantile(self, updates: int, attackers: int) -> float | None:
        n, f = self.n or updates, self.f or attackers
        supporters = max(1, n // 2 + 1 - f)
        return NormalDist().inv_cdf((n - f - supporters) / (n - f)) if n - f > supporters else None

    def check(self, task: Task, updates_a_round: int) -> None:
        if self.z is None and (self.n or updates_a_round) < 4:
            raise InputError("the paper's z is undefined for so few updates a round. Give `z`.")


class Ipm(InformedAttack):
    """Send -epsilon x the honest mean. A plain mean reverses only if epsilon > (n - f) / f.

    Xie et al., "Fall of Empires: Breaking Byzantine-tolerant SGD by Inner Product Manipulation".
    """

    kind: str = "ipm"
    fewest_seen: ClassVar[int] = 1
    epsilon: NonNegative = 0.1

    def forge(self, seen: Tensor, view: UploadView) -> Tensor:
        return -self.epsilon * seen.mean(dim=0)


class MinMax(InformedAttack):
    """Send mean - gamma x p, with the largest gamma that leaves it no farther from any honest
    update than two honest ones are from each other.

    Shejwalkar and Houmansadr, "Manipulating the Byzantine: Optimizing Model Poisoning Attacks
    and Defenses for Federated Learning". The bound is a quadratic, so gamma is exact.
    """

    kind: str = "min_max"
    direction: Literal["std", "unit", "sign"] = "std"
    """p: the honest deviation, the mean's direction, or the mean's signs."""

    def forge(self, seen: Tensor, view: UploadView) -> Tensor:
        mean = seen.mean(dim=0)
        push = {"std": seen.std(dim=0), "unit": mean, "sign": mean.sign()}[self.direction]
        products = geometry.gram(torch.cat([seen - mean, push[None]]))
        length = products[-1, -1]
        if not length > 0:
            return mean
        distances = geometry.squared_distances(seen)
        return (
            mean - self.gamma(distances, products.diagonal()[:-1], products[-1, :-1], length) * push
        )

    def gamma(self, distances: Tensor, spreads: Tensor, along: Tensor, length: Tensor) -> float:
        """With d = u - mean, the squared distance to u is |d|^2 + 2 gamma d.p + gamma^2 |p|^2."""
        slack = (distances.max() - spreads).clamp_min(0)
        return float((((along.square() + length * slack).sqrt() - along) / length).min())


class MinSum(MinMax):
    """As `min_max`, but its summed squared distances to the honest updates may not exceed the
    largest such sum of an honest one.

    Shejwalkar and Houmansadr, "Manipulating the Byzantine: Optimizing Model Poisoning Attacks
    and Defenses for Federated Learning".
    """

    kind: str = "min_sum"

    def gamma(self, distances: Tensor, spreads: Tensor, along: Tensor, length: Tensor) -> float:
        slack = (distances.sum(dim=1).max() - spreads.sum()).clamp_min(0)
        return float((slack / (len(spreads) * length)).sqrt())
