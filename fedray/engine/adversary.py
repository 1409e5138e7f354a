"""Where attacks meet the engine. Each is handed its own view and nothing more."""

import torch
from torch import Tensor

from fedray.core.arrays import Array, State
from fedray.core.streams import stream
from fedray.engine.jobs import Job, Order
from fedray.engine.setup import Setup
from fedray.policies.attack import LocalView, UploadView
from fedray.training.lessons import Lesson, Poison


def private_lesson(setup: Setup, order: Order, weights: Array, optimizer: State | None) -> Lesson:
    """A job's training on its client's own rows, with whatever its attack does to it."""
    assert order.number is not None
    rng = stream(setup.scenario.seed, "train", order.client, order.number)
    rows = setup.population.rows_of(order.client)
    return Lesson(weights, rows, rng, optimizer, _poison(setup, order))


def _poison(setup: Setup, order: Order) -> Poison | None:
    if order.entry is None or order.number is None:
        return None
    attacks = setup.entry_of(order.client, order.entry).attack
    if not any(attack.overrides("poison") for attack in attacks):
        return None
    rng = stream(setup.scenario.seed, "poison", order.client, order.number)
    view = LocalView(rng, len(setup.task.classes), setup.task.trigger)

    def poison(inputs: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        for attack in attacks:
            inputs, labels = attack.poison(inputs, labels, view)
        return inputs, labels

    return poison


def rewrite(setup: Setup, job: Job, upload: Array, size: int) -> Array:
    """An attacked job's upload, of which the first `size` values are the update."""
    assert job.entry is not None
    forged = torch.tensor(upload)
    view = UploadView(stream(setup.scenario.seed, "rewrite", job.client, job.number))
    for attack in setup.entry_of(job.client, job.entry).attack:
        forged[:size] = attack.rewrite(forged[:size], view)
    return forged.numpy()
