"""Where attacks meet a client's training."""

import numpy as np
from torch import Tensor

from fedray.core.arrays import Array, State
from fedray.core.streams import stream
from fedray.engine.jobs import Order
from fedray.engine.setup import Setup
from fedray.policies.attack import LocalView
from fedray.training.lessons import Lesson
from fedray.training.steering import Steering, Trainee


def private_lesson(setup: Setup, order: Order, weights: Array, optimizer: State | None) -> Lesson:
    """A job's training on its client's own rows, with whatever its attacks do to it."""
    assert order.number is not None
    seed, client = setup.scenario.seed, order.client
    rng = stream(seed, "train", client, order.number)
    lesson = Lesson(weights, setup.population.rows_of(client), rng, optimizer)
    if order.state and "attacks" in order.state:
        lesson.attack_states = {kind: dict(own) for kind, own in order.state["attacks"].items()}
    if order.entry is None:
        return lesson

    states = lesson.attack_states = lesson.attack_states or {}
    members = setup.population.members(int(setup.population.gang[client]))
    rank, task = int(np.searchsorted(members, client)), setup.task
    rng = stream(seed, "poison", client, order.number)
    known = (rng, len(task.classes), task.trigger, rank, order.version + 1)
    attacks = [
        (attack, LocalView(*known, states.setdefault(attack.kind, {})))
        for attack in setup.entry_of(client, order.entry).attacks_at(order.progress)
    ]

    def poison(inputs: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        for attack, view in attacks:
            inputs, labels = attack.poison(inputs, labels, view)
        return inputs, labels

    def steer(trainee: Trainee) -> list[Steering]:
        return [attack.steer(trainee, view) for attack, view in attacks]

    lesson.poison = poison if any(attack.overrides("poison") for attack, _ in attacks) else None
    lesson.steer = steer if any(attack.overrides("steer") for attack, _ in attacks) else None
    return lesson


def attack_states(lesson: Lesson) -> State:
    """The part of a client's state that its attacks keep, if they keep anything."""
    kept = {kind: own for kind, own in (lesson.attack_states or {}).items() if own}
    return {"attacks": kept} if kept else {}
