"""Reading a torch Dataset repeatably, whatever its transforms draw."""

import random
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import psutil
import torch

from fedray.core.arrays import Array
from fedray.core.errors import InputError
from fedray.core.targets import explained

REREAD_ROWS = 64


@contextmanager
def globally_seeded(seed: int) -> Iterator[None]:
    """Transforms draw from the global generator of torch, of NumPy or of Python."""
    before = np.random.get_state(), random.getstate()
    try:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            np.random.seed(seed)
            random.seed(seed)
            yield
    finally:
        np.random.set_state(before[0])
        random.setstate(before[1])


def _next_draws() -> tuple[float, ...]:
    return torch.rand(1).item(), np.random.random(), random.random()


@dataclass(frozen=True)
class Rows:
    inputs: Array
    labels: Array
    random_source: Any = None
    """The Dataset, if reading it again would give other inputs."""


def read_inputs(dataset: Any, rows: Iterable[int]) -> Array:
    return np.stack([np.asarray(dataset[row][0]) for row in rows])


def read_dataset(dataset: Any) -> Rows:
    """Every row once. With a random transform, only training reads it again."""
    with globally_seeded(0):
        untouched = _next_draws()
    with globally_seeded(0):
        inputs, labels = _read_all(dataset)
        is_random = _next_draws() != untouched
    with globally_seeded(0):
        again = read_inputs(dataset, range(min(REREAD_ROWS, len(inputs))))
    if not np.array_equal(again.astype(inputs.dtype), inputs[: len(again)], equal_nan=True):
        raise InputError(
            "the Dataset gives other values each time, although torch, NumPy and `random` were "
            "seeded. Let its transforms draw from their global generators."
        )
    return Rows(inputs, labels, dataset if is_random else None)


def _read_all(dataset: Any) -> tuple[Array, Array]:
    if not (count := len(dataset)):
        raise InputError("a Dataset is empty.")
    first, first_label = _item(dataset, 0)
    kind = np.dtype(np.float32) if first.dtype.kind == "f" else first.dtype
    # Splitting the rows makes copies.
    if (size := count * first.size * kind.itemsize) > psutil.virtual_memory().total / 4:
        raise InputError(
            f"the Dataset takes {size / 2**30:,.1f} GiB, and the limit is a quarter of the "
            "machine's memory. Return a Subset, or smaller inputs."
        )
    inputs, labels = np.empty((count, *first.shape), kind), []
    for row in range(count):
        values, label = (first, first_label) if row == 0 else _item(dataset, row)
        if values.shape != first.shape:
            shapes = f"row 0 has the shape {first.shape}, and row {row} has {values.shape}"
            raise InputError(f"{shapes}. Resize or pad them alike.")
        inputs[row] = values
        labels.append(label)
    return inputs, np.array(labels)


def _item(dataset: Any, row: int) -> tuple[Array, Any]:
    try:
        item = dataset[row]
    except Exception as error:
        raise InputError(f"can't read row {row}: {explained(error)}") from error
    if not isinstance(item, tuple | list) or len(item) != 2:
        raise InputError(f"row {row} should be an input and its label, as a pair.")
    values, label = map(np.asarray, item)
    if values.dtype.kind not in "biuf" or label.size != 1:
        raise InputError(f"row {row} should have numbers or an image as its input, and one label.")
    return values, label.item()
