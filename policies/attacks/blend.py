from typing import ClassVar

from torch import Tensor

from fedray.core.settings import Count, Positive
from fedray.policies.attacks.base import InformedAttack, Knowledge, UploadView
from fedray.policies.attacks.trials import honest_rows, trial


class Blend(InformedAttack):
    """Send mean + t x (u - mean): as much of its own update u as a copy of the defense accepts,
    with the honest mean for the rest. List it after the attack that makes u, such as `backdoor`.
    Its group needs `knows_defense`.

    The largest accepted t is found by bisection. If there is none, it sends the mean.
    """

    kind: str = "blend"
    knowledge: ClassVar[Knowledge] = "omniscient"
    needs_defense: ClassVar[bool] = True
    most: Positive = 1.0
    """The largest t. Above 1 it also scales the update up."""
    halvings: Count = 7

    def forge(self, seen: Tensor, view: UploadView) -> Tensor:
        honest, mean = honest_rows(seen, view), seen.mean(dim=0)
        gap = view.update - mean
        passed, rejected, share = 0.0, self.most, self.most
        for _ in range(self.halvings + 1):
            if trial(honest, mean + share * gap, view).accepted[-view.attackers :].all():
                passed = share
            else:
                rejected = share
            if passed == self.most:
                break
            share = (passed + rejected) / 2
        return mean + passed * gap
