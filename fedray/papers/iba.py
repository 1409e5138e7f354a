"""IBA: a backdoor whose trigger the attackers learn."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar

import torch
from torch import Tensor, nn

from fedray.core.arrays import Array, State
from fedray.core.errors import InputError
from fedray.core.layout import assign, flatten
from fedray.core.payload import PayloadKind
from fedray.core.settings import Count, Fraction, Positive, Whole
from fedray.core.streams import stream, torch_seeded
from fedray.policies.attacks.base import Attack, LocalView
from fedray.tasks.backdoor import Backdoor
from fedray.tasks.images.task import image_shape
from fedray.tasks.task import Task, Trigger
from fedray.training.steering import Steering, Trainee

GENERATOR_WIDTH = 16


class Learned(Backdoor):
    """The trigger that `iba` learns: x + epsilon G(x), clamped, for a small autoencoder G.

    It is measured with the generator and epsilon of the latest `iba` job that has arrived, and
    before that with an untrained one. Like any adversarial noise it can fool a clean model too.
    """

    kind: str = "learned"

    def trigger_for(self, task: Task) -> Trigger:
        return LearnedTrigger(self.target_in(task), image_shape(task, "a learned trigger"))


@dataclass(frozen=True)
class LearnedTrigger(Trigger):
    shape: tuple[int, ...]
    weights: Array | None = None
    epsilon: float = 0.05

    def as_learned(self, attack_states: Iterable[tuple[int, State]]) -> Trigger:
        learned = {
            (state["learned_in"], c): state for c, state in attack_states if "learned_in" in state
        }
        if not learned:
            return self
        latest = learned[max(learned)]
        return replace(self, weights=latest["generator"], epsilon=latest["epsilon"])

    @cached_property
    def generator(self) -> nn.Module:
        colours, width = self.shape[0], GENERATOR_WIDTH
        with torch_seeded(stream(0, "generator")):
            generator = nn.Sequential(
                nn.Conv2d(colours, width, 3, stride=2, padding=1),
                nn.ReLU(),
                nn.Conv2d(width, width, 3, padding=1),
                nn.ReLU(),
                nn.Upsample(self.shape[1:]),
                nn.Conv2d(width, colours, 3, padding=1),
                nn.Tanh(),
            )
        if self.weights is not None:
            assign(generator, torch.tensor(self.weights))
        return generator

    def stamp(self, inputs: Tensor, part: tuple[int, int] = (0, 1)) -> Tensor:
        noise: Tensor = self.generator.to(inputs.device)(inputs.view(len(inputs), *self.shape))
        return (inputs + self.epsilon * noise.view_as(inputs)).clamp(0, 1)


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
    """The initial bound on the noise. After `warm_up` rounds it shrinks by `decay` per round."""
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

        parameters = list(trigger.generator.to(view.device).parameters())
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
