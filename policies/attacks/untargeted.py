"""Untargeted attacks that need to know nothing about other clients."""

from torch import Tensor

from fedray.core import geometry
from fedray.core.settings import NonNegative
from fedray.core.streams import normal_like
from fedray.policies.attacks.base import Attack, LocalView, UploadView


class SignFlip(Attack):
    """Send -scale x u in place of the honest update u."""

    kind: str = "sign_flip"
    scale: NonNegative = 1.0

    def rewrite(self, update: Tensor, view: UploadView) -> Tensor:
        return -self.scale * update


class Gaussian(Attack):
    """Send noise from N(0, sigma^2 I) in place of the update."""

    kind: str = "gaussian"
    sigma: NonNegative = 1.0
    match_norm: bool = False
    """Rescale the noise to the honest update's norm; `sigma` then has no effect."""

    def rewrite(self, update: Tensor, view: UploadView) -> Tensor:
        noise = normal_like(update, view.rng)
        if self.match_norm:
            return noise * float(geometry.norms(update[None]) / geometry.norms(noise[None]))
        return noise * self.sigma


class LabelFlip(Attack):
    """Train with each label y replaced by K - 1 - y, where K is the number of classes.

    In regression, the target is mirrored at its mean over all training rows.
    """

    kind: str = "label_flip"

    def poison(self, inputs: Tensor, labels: Tensor, view: LocalView) -> tuple[Tensor, Tensor]:
        if labels.is_floating_point():
            return inputs, -labels
        # Labels below 0 mark padding.
        return inputs, (view.classes - 1 - labels).where(labels >= 0, labels)


class FreeRider(Attack):
    """Download the model without contributing: send zeros, or weak noise that mimics an update.

    Lin et al., "Free-riders in Federated Learning: Attacks and Defenses".
    """

    kind: str = "free_rider"
    std: NonNegative = 0.0

    def rewrite(self, update: Tensor, view: UploadView) -> Tensor:
        return self.std * normal_like(update, view.rng)
