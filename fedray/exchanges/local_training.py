"""Where attacks meet a client's training."""

from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from fedray.core.arrays import Array, State
from fedray.core.errors import RunError
from fedray.core.layout import named_tensors
from fedray.core.shapes import checked_like, described
from fedray.core.streams import stream
from fedray.core.jobs import Order
from fedray.config.setup import Setup
from fedray.policies.attacks.base import Attack, LocalView
from fedray.training.job import TrainingJob
from fedray.training.steering import Steering, Trainee


def attacks_of(setup: Setup, order: Order) -> list[Attack]:
    if order.entry is None:
        return []
    return setup.entry_of(order.client, order.entry).attacks_at(order.progress)


def local_job(
    setup: Setup, order: Order, weights: Array, optimizer: State | None, device: str
) -> TrainingJob:
    """A job's training on its client's own rows, with whatever its attacks do to it."""
    assert order.number is not None
    seed, client, task = setup.scenario.seed, order.client, setup.task
    rng = stream(seed, "train", client, order.number)
    job = TrainingJob(weights, setup.population.rows_of(client), rng, optimizer)
    settings = setup.train_of(client, order.entry is not None)
    job.add_augmentation(settings, task, seed, client, order.number)
    job.feedback = order.feedback
    if order.state:
        job.local = order.state.get("local")
        kept = order.state.get("attacks", {})
        job.attack_states = {kind: dict(own) for kind, own in kept.items()}
    if order.entry is None:
        return job

    states = job.attack_states = job.attack_states or {}
    members = setup.population.members(int(setup.population.attacker_group[client]))
    view = partial(
        LocalView,
        rng=stream(seed, "poison", client, order.number),
        classes=len(task.classes),
        trigger=task.trigger,
        rank=int(np.searchsorted(members, client)),
        round=order.version + 1,
        loss=task.loss,
        surrogate=partial(_surrogate, setup, device),
    )
    attacks = [
        (one, view(state=states.setdefault(one.kind, {}))) for one in attacks_of(setup, order)
    ]

    augment = job.poison

    def poison(inputs: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        # Augmentation comes first, so that a trigger is neither moved nor cropped away.
        if augment:
            inputs, labels = augment(inputs, labels)
        for attack, view in attacks:
            inputs, labels = _checked(attack, attack.poison(inputs, labels, view), inputs, labels)
        return inputs, labels

    def steer(trainee: Trainee) -> list[Steering]:
        return [attack.steer(trainee, view) for attack, view in attacks]

    job.poison = poison if any(attack.overrides("poison") for attack, _ in attacks) else augment
    job.steer = steer if any(attack.overrides("steer") for attack, _ in attacks) else None
    for attack, own_view in attacks:
        if attack.overrides("craft"):
            rows = job.crafted or task.batch(task.splits["train"], job.rows)
            job.crafted = _crafted_once(attack, *rows, own_view)
    return job


def _checked(
    attack: Attack, found: object, inputs: Tensor, labels: Tensor
) -> tuple[Tensor, Tensor]:
    who = f"the attack {attack.kind}"
    if not isinstance(found, tuple | list) or len(found) != 2:
        raise RunError(f"{who} returned {described(found)}, where inputs and labels are due.")
    return checked_like(inputs, found[0], who), checked_like(labels, found[1], who)


def _crafted_once(
    attack: Attack, inputs: Tensor, labels: Tensor, view: LocalView
) -> tuple[Tensor, Tensor]:
    state, settings = view.state, attack.model_dump_json()
    if state.get("crafted_with") != settings:
        inputs, labels = _checked(attack, attack.craft(inputs, labels, view), inputs, labels)
        state.update(crafted_with=settings, inputs=inputs.numpy(), labels=labels.numpy())
    return torch.tensor(state["inputs"]), torch.tensor(state["labels"])


def _surrogate(setup: Setup, device: str) -> nn.Module:
    settings = setup.scenario.surrogate
    if settings is None or settings.model is None or setup.surrogate is None:
        raise RuntimeError("an attack must declare `needs_surrogate` to ask for this")
    model = settings.model.create(setup.task, stream(0, "surrogate"))
    for name, tensor in named_tensors(model).items():
        tensor.copy_(torch.tensor(setup.surrogate[name]))
    return model.to(device).eval().requires_grad_(False)


def attack_states(job: TrainingJob) -> State:
    """The part of a client's state that its attacks keep, if they keep anything."""
    kept = {kind: own for kind, own in (job.attack_states or {}).items() if own}
    return {"attacks": kept} if kept else {}
