"""Trying a forged update on a copy of the defense, in a round like the real one."""

import torch
from torch import Tensor

from fedray.core import geometry
from fedray.core.streams import normal_like
from fedray.policies.attacks.base import UploadView
from fedray.policies.defenses.chain import Defended


def honest_rows(seen: Tensor, view: UploadView) -> Tensor:
    """The latest first, and at least as many as a round has beside the attackers'. Normal draws
    with their mean and deviation stand in for any that are missing.
    """
    missing = view.updates - view.attackers - len(seen)
    if missing <= 0:
        return seen.flip(0)
    mean, deviation = seen.mean(dim=0), geometry.deviation(seen)
    drawn = mean + deviation * normal_like(mean.expand(missing, -1), view.rng)
    return torch.cat([seen.flip(0), drawn])


def trial(honest: Tensor, forged: Tensor, view: UploadView) -> Defended:
    """Each of the round's attackers sends `forged`, and those rows come last."""
    others = honest[: max(0, view.updates - view.attackers)]
    return view.defend(torch.cat([others, forged.expand(view.attackers, -1)]), view.attackers)
