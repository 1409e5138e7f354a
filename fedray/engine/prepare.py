"""Everything that can be refused before a run is refused here."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from fedray.core.arrays import Array
from fedray.core.errors import InputError, under
from fedray.core.plugins import Plugin
from fedray.engine.checks import check_attackers, check_defense
from fedray.config.population import populate
from fedray.config.scenario import Scenario
from fedray.config.setup import Setup
from fedray.tasks.task import Data, Task
from fedray.training.augmentation import check_augmentation

Loader = Callable[[Data, str | None], Task]


def load_task(data: Data, owner_column: str | None) -> Task:
    return data.load(owner_column)


def prepare(
    scenario: Scenario,
    load: Loader = load_task,
    initial: dict[str, Array] | None = None,
    plugins: tuple[Plugin, ...] = (),
) -> Setup:
    """Also fills in the defaults that depend on the data."""
    with under("data"):
        task = load(scenario.data, scenario.clients.partition.owner_column())
    setup = _join(scenario, task, initial, plugins)
    for slot, key in (("initial", "warm_start"), ("surrogate", "surrogate")):
        if (earlier := getattr(scenario, key)) is not None:
            with under(key):
                if not scenario.exchange.shares_model:
                    raise InputError("needs a global model, and here only logits travel.")
                own = Scenario.model_validate(earlier.document(scenario))
                setup.pretraining[slot] = _join(own, task, initial if own.init else None, plugins)
    return setup


def _join(
    scenario: Scenario, task: Task, initial: dict[str, Array] | None, plugins: tuple[Plugin, ...]
) -> Setup:
    clients, protocol = scenario.clients, scenario.protocol
    assert scenario.model is not None
    with under("model"):
        task = scenario.model.adapt(task)
    for key, train in scenario.trains().items():
        with under(*key):
            check_augmentation(train.augment, task)
    if not len(task.splits[scenario.evaluate.split]):
        message = "there are no validation rows. Set data.validation_fraction."
        raise InputError(message, ("evaluate", "split"))
    if task.classifies:
        _check_classes_overlap(task)
    if scenario.backdoor is not None:
        with under("backdoor"):
            trigger = scenario.backdoor.trigger_for(task)
            labels = task.splits[scenario.evaluate.split].labels
            if task.classifies and (labels == trigger.target).all():
                raise InputError("every row to evaluate on is of the target class already.")
        task = replace(task, trigger=trigger)
    with under("clients", "partition"):
        clients.count = clients.count or clients.partition.default_clients(task)
    with under("protocol"):
        protocol.fit(clients.count)
    setup = Setup(scenario, task, populate(scenario, task, clients.count), initial, plugins)
    setup = replace(setup, stage_files=check_defense(setup))
    check_attackers(setup)
    _ = setup.outline
    return setup


def _check_classes_overlap(task: Task) -> None:
    train, test = (np.unique(task.splits[split].labels) for split in ("train", "test"))
    if not np.isin(test, train).any():
        trained, tested = (", ".join(task.classes[c] for c in own[:5]) for own in (train, test))
        raise InputError(
            f"no test row is of a class that has training rows: those have {trained}, and the test "
            f"rows {tested}. Name the classes alike in both.",
            ("data",),
        )
