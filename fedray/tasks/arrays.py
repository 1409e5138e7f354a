"""A task from arrays, for data that a plugin loads."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from fedray.core.arrays import Array
from fedray.core.errors import InputError
from fedray.tasks.images.task import ImageTask
from fedray.tasks.labels import encode_labels
from fedray.tasks.splits import split_examples, split_rows
from fedray.tasks.task import Data, Task

CHANNELS = (1, 3, 4)


def task_from_arrays(
    data: Data,
    inputs: ArrayLike,
    labels: ArrayLike,
    given_test_rows: int = 0,
    *,
    owners: ArrayLike | None = None,
    images: bool | None = None,
) -> Task:
    """A task from numeric inputs and any labels of shape (N,) or (N, 1), split as `data` says.

    The last `given_test_rows` rows are the data's own test rows. `owners` names each row's client
    for the partition `by`; it may leave out those test rows.

    Unless `images` says otherwise, inputs are images if they have 1, 3 or 4 channels first or
    last, or if they have the shape (N, H, W) and are bytes, or are square and between 0 and 1.
    Models get images with their channels first and values between 0 and 1.
    """
    values, names = checked_arrays(inputs, labels)
    classes, codes = encode_labels(pd.Series(names, name="labels"))
    train = split_rows(data, codes, given_test_rows)["train"]

    images = _are_images(values) if images is None else images
    stored = _pixels(values, train) if images else values.astype(np.float32, copy=False)
    splits, shape = split_examples(data, stored, codes, given_test_rows), stored.shape[1:]
    task_class = ImageTask if stored.dtype == np.uint8 else Task
    clients = owners_of(owners, len(codes), given_test_rows, train)
    return task_class(splits, classes, shape, clients, image_shape=shape if images else None)


def checked_arrays(inputs: ArrayLike, labels: ArrayLike) -> tuple[Array, Array]:
    values, names = np.asarray(inputs), np.asarray(labels)
    values = values[:, None] if values.ndim == 1 else values
    if names.ndim not in (1, 2) or names.size != len(names):
        raise InputError(f"labels should have the shape (N,) or (N, 1), not {names.shape}.")
    if values.ndim < 2 or len(values) != len(names):
        raise InputError(f"needs one label for each input, not {len(names)} for {values.shape}.")
    if values.dtype.kind not in "biuf" or not np.isfinite(values).all():
        raise InputError("needs finite numbers as inputs.")
    return values, names.ravel()


def owners_of(
    owners: ArrayLike | None, rows: int, given_test_rows: int, train: Array
) -> Array | None:
    if owners is None:
        return None
    clients = np.asarray(owners).ravel()
    if len(clients) not in (rows, rows - given_test_rows):
        raise InputError(f"needs one owner for each input, not {len(clients)} for {rows}.")
    return clients[train]


def _are_images(values: Array) -> bool:
    if values.ndim == 3:
        return values.dtype == np.uint8 or (
            values.shape[1] == values.shape[2] and _within(values, 1)
        )
    return values.ndim == 4 and (values.shape[1] in CHANNELS or values.shape[3] in CHANNELS)


def _within(values: Array, top: int) -> bool:
    return bool(values.min() >= 0 and values.max() <= top)


def _pixels(values: Array, train: Array) -> Array:
    """Convert images to channels first, as bytes or as floats between 0 and 1."""
    if values.ndim not in (3, 4):
        raise InputError(f"images have 3 or 4 dimensions, and these have the shape {values.shape}.")
    if values.ndim == 4 and values.shape[3] in CHANNELS and values.shape[3] < values.shape[1]:
        values = values.transpose(0, 3, 1, 2)
    values = values if values.ndim == 4 else values[:, None]
    if not _within(values, 1):
        if _within(values, 255) and np.array_equal(values, pixels := values.astype(np.uint8)):
            return np.ascontiguousarray(pixels)
        # Triggers and adversarial attacks rely on values between 0 and 1.
        low, high = float(values[train].min()), float(values[train].max())
        values = ((values - low) / (high - low or 1)).clip(0, 1)
    return np.ascontiguousarray(values, np.float32)
