"""Trying a user's loss and metrics before a run."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from fedray.config.setup import Setup
from fedray.core.errors import InputError, under
from fedray.core.records import ROUND_FIELDS
from fedray.core.streams import stream, torch_seeded
from fedray.core.targets import explained
from fedray.tasks.next_token.task import NextTokenTask
from fedray.tasks.task import TRIAL_ROWS, Task
from fedray.training.job import Loss

RESERVED = (
    "backdoor_",
    "client_",
    "detection_",
    "personal_",
    "worst_",
    "offsite_",
    "plugin_",
    "surrogate_",
    "validation_",
)
COLUMNS = ("epsilon", "best_round", "status", "run", "seed", "caveat", "reason", "rounds_done")


def check_own_functions(setup: Setup) -> None:
    task = setup.task
    for key, train in setup.scenario.trains().items():
        if train.loss:
            with under(*key, "loss"), _explained():
                _try_loss(setup, train.loss_for(task))
    for name, call in task.own_metrics.items():
        with under("evaluate", "metrics", name), _explained():
            if name in {*task.metrics, *ROUND_FIELDS, *COLUMNS} or name.startswith(RESERVED):
                raise InputError("fedray uses this name. Choose another.")
            if type(task).merge is not Task.merge:
                raise InputError("your own metrics are for data with one label a row.")
            labels = torch.tensor(task.splits[setup.scenario.evaluate.split].labels)
            outputs = torch.randn(len(labels), len(task.classes), generator=torch.Generator())
            float(call.resolve()(outputs, labels, **call.args))


def _try_loss(setup: Setup, loss: Loss) -> None:
    task = setup.task
    if isinstance(task, NextTokenTask):
        raise InputError("is not offered for next-token prediction.")
    model = setup.model_of(0).outline(task)
    inputs, labels = task.trial_batch()
    with torch_seeded(stream(0, "trial")):
        if any(parameter.is_meta for parameter in model.parameters()):
            outputs = torch.randn(TRIAL_ROWS, len(task.classes), requires_grad=True)
        else:
            outputs = model(inputs)
    if not loss(outputs, labels).requires_grad:
        raise InputError("has no gradient. Compute it with torch, from the outputs.")


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"fails on a trial: {explained(error)}") from error
