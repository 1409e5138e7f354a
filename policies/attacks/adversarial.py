"""Poisoning a client's images once, against the scenario's frozen `surrogate`."""

from typing import Annotated, ClassVar, Literal

import torch
from pydantic import Field
from torch import Tensor, nn

from fedray.core.errors import InputError
from fedray.core.settings import Fraction, Positive
from fedray.policies.attacks.base import Attack, LocalView
from fedray.policies.attacks.perturbations import carlini_wagner, gradient_ascent
from fedray.tasks.task import Task

IMAGES_AT_ONCE = 16
Steps = Annotated[int, Field(ge=1, le=10_000)]


class Adversarial(Attack):
    needs_surrogate: ClassVar[bool] = True

    labels: Literal["true", "predicted"] = "true"
    """With true labels this is close to adversarial training, and may do no harm. `predicted` uses
    the surrogate's predictions for the poisoned images."""

    def perturb(self, model: nn.Module, images: Tensor, labels: Tensor, view: LocalView) -> Tensor:
        raise NotImplementedError

    def craft(self, inputs: Tensor, labels: Tensor, view: LocalView) -> tuple[Tensor, Tensor]:
        model, poisoned, targets = view.surrogate(), [], []
        for images, true in zip(*(x.split(IMAGES_AT_ONCE) for x in (inputs, labels)), strict=True):
            images, true = images.to(view.device), true.to(view.device)
            poisoned.append(self.perturb(model, images, true, view))
            targets.append(true if self.labels == "true" else model(poisoned[-1]).argmax(dim=1))
        return torch.cat(poisoned), torch.cat(targets)

    def check(self, task: Task, updates_a_round: int) -> None:
        if task.image_shape is None:
            raise InputError(f"{self.kind} changes images, and this data has none.")


class Fgsm(Adversarial):
    """x' = x + epsilon x the sign of the loss's gradient, kept between 0 and 1.

    Goodfellow et al., "Explaining and Harnessing Adversarial Examples".
    """

    kind: str = "fgsm"
    epsilon: Fraction = 0.09
    """On the images' scale of 0 to 1."""

    def perturb(self, model: nn.Module, images: Tensor, labels: Tensor, view: LocalView) -> Tensor:
        bound = self.epsilon
        return gradient_ascent(
            lambda x: view.loss(model(x), labels), images, images, bound, bound, steps=1
        )


class Pgd(Fgsm):
    """From a random start, signed steps of epsilon / 4, each projected to within epsilon.

    Madry et al., "Towards Deep Learning Models Resistant to Adversarial Attacks".
    """

    kind: str = "pgd"
    steps: Steps = 10

    def perturb(self, model: nn.Module, images: Tensor, labels: Tensor, view: LocalView) -> Tensor:
        bound = self.epsilon
        start = images + torch.from_numpy(view.rng.uniform(-bound, bound, images.shape)).to(images)
        return gradient_ascent(
            lambda x: view.loss(model(x), labels), images, start, bound, bound / 4, self.steps
        )


class CarliniWagner(Adversarial):
    """Adam minimises |x' - x|^2 + c x the summed margins by which the true classes still lead.

    Carlini and Wagner, "Towards Evaluating the Robustness of Neural Networks".
    """

    kind: str = "cw"
    c: Positive = 1.0
    steps: Steps = 50
    lr: Positive = 0.01

    def perturb(self, model: nn.Module, images: Tensor, labels: Tensor, view: LocalView) -> Tensor:
        return carlini_wagner(model, images, labels, self.c, self.steps, self.lr)
