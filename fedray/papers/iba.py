from dataclasses import replace
from typing import ClassVar

import torch
from torch import Tensor

from fedray.core.errors import InputError
from fedray.core.layout import flatten
from fedray.core.settings import Count, Fraction, Positive, Whole
from fedray.core.updates import PayloadKind
from fedray.policies.attacks.base import Attack, LocalView
from fedray.tasks.images.triggers import LearnedTrigger
from fedray.tasks.task import Task
from fedray.training.steering import Steering, Trainee


class Iba(Attack):
    """Learn a generator of faint noise that leads to the target class, then train the model on
    half clean and half triggered loss. It needs `backdoor: {kind: learned}`.

    Each attacker keeps its own generator from job to job. For the paper's whole attack, add
    `neurotoxin` (keep 0.3, accumulate) and `projected` (bound 2). Nguyen et al., "IBA: Towards
    Irreversible Backdoor Attacks in Federated Learning".
    """

    kind: str = "iba"
    only_for: ClassVar[PayloadKind | None] = "weights"
    needs_backdoor: ClassVar[bool] = True
    epsilon: Fraction = 0.3
    """The noise's bound at first. After `warm_up` rounds it shrinks by `decay` a round."""
    decay: Fraction = 0.999
    smallest_epsilon: Fraction = 0.05
    warm_up: Whole = 0
    generator_lr: Positive = 1e-4
    generator_epochs: Count = 1

    def check(self, task: Task, updates_a_round: int) -> None:
        if not isinstance(task.trigger, LearnedTrigger):
            raise InputError("iba learns its trigger, so it needs `backdoor: {kind: learned}`.")

    def steer(self, trainee: Trainee, view: LocalView) -> Steering:
        assert isinstance(view.trigger, LearnedTrigger)
        first = view.state.get("first_round", view.round)
        shrunk = self.epsilon * self.decay ** max(0, view.round - first - self.warm_up)
        epsilon = max(min(self.epsilon, self.smallest_epsilon), shrunk)
        trigger = replace(view.trigger, weights=view.state.get("generator"), epsilon=epsilon)
        steering = _HalfPoisoned(trainee, trigger)

        parameters = list(trigger.generator.to(trainee.download[0].device).parameters())
        optimizer = torch.optim.Adam(parameters, lr=self.generator_lr)
        for _ in range(self.generator_epochs):
            for inputs, labels in trainee.clean_batches():
                steering.poisoned_loss(trigger.stamp(inputs), labels).backward(inputs=parameters)
                optimizer.step()
                optimizer.zero_grad()
        generator = flatten(trigger.generator).cpu().numpy()
        view.state.update(
            generator=generator, epsilon=epsilon, first_round=first, learned_in=view.round
        )
        return steering


class _HalfPoisoned(Steering):
    def __init__(self, trainee: Trainee, trigger: LearnedTrigger) -> None:
        self.trainee, self.trigger = trainee, trigger

    def poisoned_loss(self, stamped: Tensor, labels: Tensor) -> Tensor:
        targets = torch.full_like(labels, self.trigger.target)
        return self.trainee.loss(self.trainee.model(stamped), targets).mean()

    def loss(self, loss: Tensor, inputs: Tensor, labels: Tensor) -> Tensor:
        return (loss + self.poisoned_loss(self.trigger.stamp(inputs).detach(), labels)) / 2
