"""Planting the scenario's `backdoor`."""

from typing import ClassVar

import torch
from torch import Tensor

from fedray.core.settings import Fraction
from fedray.policies.attack import Attack, LocalView


class Plant(Attack):
    """Stamp the trigger on part of each batch, and label that part with the target.

    Gu et al., "BadNets: Identifying Vulnerabilities in the Machine Learning Model Supply Chain".
    """

    kind: str = "backdoor"
    needs_backdoor: ClassVar[bool] = True
    share: Fraction = 0.5
    """Of each batch; a part of a row is rounded at random."""

    def poison(self, inputs: Tensor, labels: Tensor, view: LocalView) -> tuple[Tensor, Tensor]:
        assert view.trigger is not None
        count = int(self.share * len(labels) + view.rng.random())
        stamped = self.stamp(inputs[:count], view)
        targets = torch.full_like(labels[:count], view.trigger.target)
        return torch.cat([stamped, inputs[count:]]), torch.cat([targets, labels[count:]])

    def stamp(self, inputs: Tensor, view: LocalView) -> Tensor:
        assert view.trigger is not None
        return view.trigger.stamp(inputs)
