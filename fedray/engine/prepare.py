"""From a scenario as written to a `Setup`. All that can be refused before a run is refused here."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from torch import Tensor

from fedray.config.defaults import Loader, with_defaults
from fedray.config.population import populate
from fedray.config.pretraining import Surrogate
from fedray.config.scenario import Resources, Scenario
from fedray.config.setup import Setup
from fedray.core.arrays import Array
from fedray.core.errors import InputError, under
from fedray.core.plugin_files import Plugin
from fedray.core.settings import updated
from fedray.core.shapes import described
from fedray.engine.best_model import check_keep_best
from fedray.engine.checks import check_algorithms, check_attackers, check_defense
from fedray.engine.own_functions import check_own_functions
from fedray.exchanges.base import exchange_of
from fedray.tasks.task import Data, Task
from fedray.training.augmentation import check_augmentation


class TaskCache:
    """A loader that reads the same data only once."""

    def __init__(self) -> None:
        self.tasks: dict[tuple[str, str | None], Task] = {}

    def __call__(self, data: Data, owner_column: str | None) -> Task:
        key = type(data).__module__ + data.model_dump_json(), owner_column
        if key not in self.tasks:
            self.tasks[key] = data.load(owner_column)
        return self.tasks[key]


def prepare(
    written: Scenario,
    load: Loader,
    device: str,
    fit: Callable[[Setup], Resources],
    initial: dict[str, Array] | None = None,
    plugins: tuple[Plugin, ...] = (),
) -> Setup:
    """`fit` chooses the actors for a setup that is otherwise complete."""
    setup = _checked(*with_defaults(written, load, device), initial, plugins)
    setup = _with_resources(setup, fit(setup))
    scenario, pretraining = setup.scenario, {}

    def same_data(data: Data, _: str | None) -> Task:
        return load(scenario.data, scenario.clients.partition.owner_column())

    for name in ("warm_start", "surrogate"):
        if (earlier := getattr(scenario, name)) is not None:
            with under(name):
                own = Scenario.model_validate(earlier.document(scenario.model_dump(mode="json")))
                filled = with_defaults(own, same_data, device)
                one = _checked(*filled, initial if own.init else None, plugins)
            if isinstance(earlier, Surrogate) and earlier.rows == "attackers":
                rows = setup.population.attackers_rows
                pooled = replace(one.population, rows=rows, starts=np.array([0, len(rows)]))
                one = replace(one, population=pooled)
            actors = min(scenario.resources.actors or 1, one.scenario.protocol.at_once)
            pretraining[name] = _with_resources(one, updated(scenario.resources, actors=actors))
    return replace(setup, pretraining=pretraining)


def _with_resources(setup: Setup, resources: Resources) -> Setup:
    return replace(setup, scenario=updated(setup.scenario, resources=resources))


def _checked(
    scenario: Scenario, task: Task, initial: dict[str, Array] | None, plugins: tuple[Plugin, ...]
) -> Setup:
    for key, train in scenario.trains().items():
        with under(*key):
            check_augmentation(train.augment, task)
    if not len(task.splits[scenario.evaluate.split]):
        message = "there are no validation rows. Set data.validation_fraction."
        raise InputError(message, ("evaluate", "split"))
    if (recorded := scenario.record.updates) and recorded.first > scenario.rounds:
        raise InputError(f"the run ends after round {scenario.rounds}.", ("record", "updates"))
    if type(task).evaluate is not Task.evaluate:
        message = "a run evaluates in chunks. Override the task's `score`, and not `evaluate`."
        raise InputError(message, ("data",))
    if task.classifies:
        _check_classes_overlap(task)
    if scenario.backdoor is not None:
        with under("backdoor"):
            task = scenario.backdoor.prepare(task)
            _check_trigger(task, scenario.evaluate.split)
    if scenario.evaluate.metrics:
        task = replace(task, own_metrics=scenario.evaluate.metrics)
    setup = Setup(scenario, task, populate(scenario, task), initial, plugins)
    stage_files = check_defense(setup)
    check_attackers(setup)
    check_algorithms(setup)
    plan = exchange_of(setup).plan(setup)
    check_own_functions(setup)
    setup = replace(setup, stage_files=stage_files, plan=plan)
    check_keep_best(setup)
    return setup


def _check_trigger(task: Task, split: str) -> None:
    trigger = task.trigger
    assert trigger is not None
    if task.classifies and not len(trigger.measured_rows(split, task.splits[split].labels)):
        raise InputError(
            "no row to evaluate on is in the subgroup."
            if trigger.holds_rows
            else "every row to evaluate on is of the target class already."
        )
    inputs, _ = task.trial_batch()
    stamped = trigger.stamp(inputs.clone())
    if not isinstance(stamped, Tensor) or stamped.shape != inputs.shape:
        raise InputError(f"`stamp` returned {described(stamped)} for {described(inputs)}.")


def _check_classes_overlap(task: Task) -> None:
    """Several test classes, all unknown, are the training classes under other names."""
    train, test = (np.unique(task.splits[split].labels) for split in ("train", "test"))
    if len(test) > 1 and not np.isin(test, train).any():
        trained, tested = (", ".join(task.classes[c] for c in own[:5]) for own in (train, test))
        raise InputError(
            f"no test row is of a class that has training rows: those have {trained}, and the test "
            f"rows {tested}. Name the classes alike in both.",
            ("data",),
        )
