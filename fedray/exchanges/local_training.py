"""Setting up a job's local training, with its attacks' hooks."""

from collections.abc import Iterator, Mapping
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from fedray.config.setup import Setup
from fedray.core.arrays import State
from fedray.core.errors import RunError
from fedray.core.jobs import Job
from fedray.core.layout import named_tensors
from fedray.core.shapes import checked_like, described
from fedray.core.state import copy_state
from fedray.core.streams import stream
from fedray.policies.attacks.base import Attack, LocalView
from fedray.tasks.task import Examples
from fedray.training.choice import TrainerChoice, choose_trainer
from fedray.training.job import TrainingJob
from fedray.training.settings import Train
from fedray.training.steering import Steering, Trainee, enter_differentiable_eval


def trainer_choice(setup: Setup, model: nn.Module, settings: Train) -> TrainerChoice:
    at_once = setup.scenario.protocol.at_once
    return choose_trainer(model, setup.task.on("cpu"), settings, setup.device, at_once)


def training_job(setup: Setup, job: Job, weights: Tensor, optimizer: State | None) -> TrainingJob:
    """Build the training for a job on its client's rows, with any attack applied."""
    seed, client, task = setup.scenario.seed, job.client, setup.task
    rng = stream(seed, "train", client, job.number)
    training = TrainingJob(weights, setup.population.rows_of(client), rng, optimizer)
    settings = setup.train_of(client, job.entry is not None)
    training.add_augmentation(settings, seed, client, job.number)
    # These are copied, as an in-process run shares them with the server.
    training.feedback = job.feedback and copy_state(job.feedback, "the feedback")
    if job.state:
        training.local = job.state.get("local")
        if "attacks" in job.state:
            training.attack_states = copy_state(job.state["attacks"], "an attack's `view.state`")
    if job.entry is None:
        return training

    states = training.attack_states = training.attack_states or {}
    members = setup.population.members(int(setup.population.attacker_group[client]))
    view = partial(
        LocalView,
        rng=stream(seed, "poison", client, job.number),
        classes=len(task.classes),
        trigger=task.trigger,
        client=client,
        rank=int(np.searchsorted(members, client)),
        round=job.version + 1,
        loss=task.loss,
        surrogate=partial(surrogate, setup),
        device=task.device,
    )
    attacks = [(one, view(state=states.setdefault(one.kind, {}))) for one in setup.attacks_of(job)]

    def poison(inputs: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        for attack, view in attacks:
            inputs, labels = _checked(attack, attack.poison(inputs, labels, view), inputs, labels)
        return inputs, labels

    def steer(trainee: Trainee) -> list[Steering]:
        return [attack.steer(trainee, view) for attack, view in attacks]

    training.poison = poison if any(attack.overrides("poison") for attack, _ in attacks) else None
    training.steer = steer if any(attack.overrides("steer") for attack, _ in attacks) else None
    for attack, attack_view in attacks:
        if attack.overrides("craft"):
            rows = training.crafted or task.on("cpu").batch(task.splits["train"], training.rows)
            training.crafted = _crafted_once(attack, *rows, attack_view)
    return training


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


def surrogate(setup: Setup) -> nn.Module:
    settings = setup.scenario.surrogate
    if settings is None or settings.model is None or "surrogate" not in setup.pretrained:
        raise RuntimeError("an attack must declare `needs_surrogate` to ask for this")
    model = settings.model.create(setup.task.on("cpu"), stream(0, "surrogate"))
    for name, tensor in named_tensors(model).items():
        tensor.copy_(torch.tensor(setup.pretrained["surrogate"][name]))
    enter_differentiable_eval(model)
    return model.to(setup.task.device).requires_grad_(False)


def attack_states(training: TrainingJob) -> State:
    """The part of a client's state that its attacks keep, if they keep anything."""
    kept = {kind: state for kind, state in (training.attack_states or {}).items() if state}
    return {"attacks": kept} if kept else {}


def kept_by_attacks(states: Mapping[int, State]) -> Iterator[tuple[int, State]]:
    """Each attack's state on each client, in the order of the clients."""
    for client in sorted(states):
        for state in states[client].get("attacks", {}).values():
            yield client, state


def crafted_rows(states: Mapping[int, State]) -> dict[int, Examples]:
    """By client and in their order, the rows that attacks have crafted."""
    return {
        client: Examples(state["inputs"], state["labels"])
        for client, state in kept_by_attacks(states)
        if "crafted_with" in state
    }
