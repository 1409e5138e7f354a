"""Making a poisoned update survive the mean, or stay under a norm bound."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from fedray.core import geometry
from fedray.core.payload import PayloadKind
from fedray.core.settings import Fraction, Positive
from fedray.policies.attacks.base import Attack, LocalView, UploadView
from fedray.training.steering import Steering, Trainee


def _norm(parts: Iterable[Tensor]) -> Tensor:
    whole: Tensor = torch.linalg.vector_norm(torch.stack([part.norm() for part in parts]))
    return whole


class ModelReplacement(Attack):
    """Send gamma x u, so that after the mean the model is about the attacker's own.

    Bagdasaryan et al., "How To Backdoor Federated Learning".
    """

    kind: str = "model_replacement"
    only_for: ClassVar[PayloadKind | None] = "weights"
    gamma: Positive | None = None
    """By default 1 / (server rate x own weight in the mean), shared among a round's attackers."""
    bound: Positive | None = None
    """The scaled update is clipped to this norm."""

    def rewrite(self, update: Tensor, view: UploadView) -> Tensor:
        scaled = update * (self.gamma or 1 / ((view.leverage or 1) * view.attackers))
        return scaled if self.bound is None else geometry.clip(scaled[None], self.bound)[0]


class ConstrainAndScale(ModelReplacement):
    """Train on alpha x the task's loss + (1 - alpha) x |weights - download|, then scale up.

    Bagdasaryan et al., "How To Backdoor Federated Learning".
    """

    kind: str = "constrain_and_scale"
    alpha: Fraction = 0.7

    def steer(self, trainee: Trainee, view: LocalView) -> Steering:
        return _Constraint(trainee, self.alpha)


@dataclass
class _Constraint(Steering):
    trainee: Trainee
    alpha: float

    def loss(self, loss: Tensor, inputs: Tensor, labels: Tensor) -> Tensor:
        return self.alpha * loss + (1 - self.alpha) * _norm(self.trainee.drift())


class Projected(Attack):
    """After every step, move back into a ball around the download, so that clipping does nothing.

    Sun et al., "Can You Really Backdoor Federated Learning?"
    """

    kind: str = "projected"
    only_for: ClassVar[PayloadKind | None] = "weights"
    bound: Positive = 1.0

    def steer(self, trainee: Trainee, view: LocalView) -> Steering:
        return _Projection(trainee, self.bound)


@dataclass
class _Projection(Steering):
    trainee: Trainee
    bound: float

    def after_step(self) -> None:
        excess = _norm(self.trainee.drift()).double() / self.bound
        back = (1 - 1 / excess).clamp_min(0).float()
        for parameter, start in zip(self.trainee.parameters, self.trainee.download, strict=True):
            parameter.lerp_(start, back)
