from typing import Literal

import torch
from torch import Tensor

from fedray.core import geometry
from fedray.policies.attack import InformedAttack, UploadView
from fedray.policies.defenses.krum import krum_scores

SMALLEST_STEP = 1e-5


class Fang(InformedAttack):
    """Push each coordinate against the sign s of the honest mean, as far as a known rule allows.

    Against Krum all send -lambda s, with lambda halved until Krum would pick them. Against the
    median or trimmed mean each draws values just beyond the honest extremes. Fang et al., "Local
    Model Poisoning Attacks to Byzantine-Robust Federated Learning".
    """

    kind: str = "fang"
    against: Literal["krum", "median", "trimmed_mean"] = "trimmed_mean"

    def forge(self, seen: Tensor, view: UploadView) -> Tensor:
        signs = seen.mean(dim=0).sign()
        if self.against == "krum":
            return -_largest_chosen(seen, signs, view.attackers) * signs
        low, high = seen.amin(dim=0), seen.amax(dim=0)
        near = torch.where(signs > 0, low, high)
        far = torch.where(
            signs > 0, torch.minimum(2 * low, low / 2), torch.maximum(2 * high, high / 2)
        )
        return torch.lerp(near, far, torch.from_numpy(view.rng.random(len(near))).to(near))


def _largest_chosen(seen: Tensor, signs: Tensor, attackers: int) -> float:
    count = len(seen) + attackers
    products = geometry.gram(torch.cat([seen, signs[None]]))
    spreads, along, length = products.diagonal()[:-1], products[-1, :-1], products[-1, -1]
    distances = products.new_zeros(count, count)
    distances[: len(seen), : len(seen)] = geometry.squared_distances(seen)
    step = 4 * float(seen.abs().max())
    while step >= SMALLEST_STEP:
        to_honest = spreads + 2 * step * along + step**2 * length
        distances[len(seen) :, : len(seen)] = to_honest
        distances[: len(seen), len(seen) :] = to_honest[:, None]
        if krum_scores(distances, max(1, count - attackers - 2)).argmin() >= len(seen):
            break
        step /= 2
    return step
