"""The kind of data that a user's function returns."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from torch import Tensor
from torch.utils.data import DataLoader

from fedray.core.arrays import Array
from fedray.core.errors import InputError
from fedray.core.shapes import described
from fedray.core.targets import Call
from fedray.tasks.arrays import CHANNELS, checked_arrays, owners_of
from fedray.tasks.images.normalization import Normalization
from fedray.tasks.labels import encode_labels
from fedray.tasks.python.datasets import Rows, globally_seeded, read_dataset
from fedray.tasks.python.task import PythonTask, Storage
from fedray.tasks.splits import split_rows
from fedray.tasks.task import Data, Examples, Task

PARTS = ("train", "test", "owners")
ARRAYS = (np.ndarray, Tensor, pd.DataFrame)


class PythonData(Data, Call):
    """Your own data to classify. `target` returns a torch Dataset of (input, label) pairs, or the
    arrays (inputs, labels). It may also return a training and a test set of either form, as a pair
    or as a dict with `train`, `test` and `owners`, which names each training row's client.

    Random transforms are drawn anew for each batch, from the job's seed.
    """

    kind: str = "python"

    def load(self, owner_column: str | None) -> Task:
        with globally_seeded(self.split_seed % 2**32):
            parts = _parts(self.call())
        train, *tests = (_rows(parts[name]) for name in PARTS[:2] if name in parts)
        if tests and tests[0].inputs.shape[1:] != train.inputs.shape[1:]:
            shapes = f"{train.inputs.shape[1:]}, and the test inputs {tests[0].inputs.shape[1:]}"
            raise InputError(f"the training inputs have the shape {shapes}.")
        if tests and (tests[0].inputs.dtype.kind == "f") != (train.inputs.dtype.kind == "f"):
            raise InputError("the inputs of one set are floats, and those of the other are not.")
        if tests and np.array_equal(tests[0].inputs, train.inputs):
            raise InputError("the test set has the training set's inputs. Return only one set.")
        inputs, labels = (
            np.concatenate([getattr(rows, name) for rows in (train, *tests)])
            for name in ("inputs", "labels")
        )
        classes, codes = encode_labels(pd.Series(labels, name="labels"))
        given = len(labels) - len(train.labels)
        rows = split_rows(self, codes, given)
        storage = _storage(inputs, rows["train"])
        splits = {name: Examples(storage(inputs[own]), codes[own]) for name, own in rows.items()}
        shape = splits["train"].inputs.shape[1:]
        return PythonTask(
            splits,
            classes,
            shape,
            owners_of(parts.get("owners"), len(codes), given, rows["train"]),
            image_shape=shape if storage.axes else None,
            normalization=_undoing(storage),
            storage=storage,
            source=train.random_source,
            source_rows=rows["train"],
        )


def _parts(found: Any) -> Mapping[str, Any]:
    if isinstance(found, Mapping):
        if "train" not in found or found.keys() - set(PARTS):
            raise InputError(
                f"returned the keys {[*found]}. Give `train`, and may add {PARTS[1:]}.", ("target",)
            )
        return found
    if isinstance(found, tuple | list) and len(found) == 2 and not _is_arrays(found):
        return dict(zip(PARTS, found, strict=False))
    return {"train": found}


def _is_arrays(found: Any) -> bool:
    return isinstance(found, tuple | list) and len(found) == 2 and isinstance(found[0], ARRAYS)


def _rows(found: Any) -> Rows:
    if _is_arrays(found):
        rows = Rows(*found)
    elif isinstance(found, DataLoader):
        raise InputError("returned a DataLoader. Return its `dataset`.", ("target",))
    elif (
        hasattr(found, "__len__")
        and hasattr(found, "__getitem__")
        and not isinstance(found, ARRAYS)
    ):
        rows = read_dataset(found)
    else:
        message = f"returned {described(found)}, where a Dataset or (inputs, labels) is due."
        raise InputError(message, ("target",))
    return Rows(*checked_arrays(rows.inputs, rows.labels), rows.random_source)


def _storage(inputs: Array, train: Array) -> Storage:
    """Triggers and adversarial attacks need images between 0 and 1."""
    is_bytes = inputs.dtype == np.uint8
    if is_bytes and (inputs.ndim == 3 or (inputs.ndim == 4 and inputs.shape[1] not in CHANNELS)):
        return Storage((0, 3, 1, 2))
    if (
        inputs.ndim != 4
        or inputs.shape[1] not in CHANNELS
        or not (is_bytes or inputs.dtype.kind == "f")
    ):
        return Storage()
    lows, highs = inputs.min(axis=(2, 3))[train], inputs.max(axis=(2, 3))[train]
    low, high = lows.min(axis=0)[:, None, None], highs.max(axis=0)[:, None, None]
    if is_bytes or (low.min() >= 0 and high.max() <= 1):
        return Storage((0, 1, 2, 3))
    return Storage((0, 1, 2, 3), low, np.where(high > low, high - low, 1))


def _undoing(storage: Storage) -> Normalization | None:
    """The model's first step, which gives it the user's own values back."""
    if storage.low is None or storage.span is None:
        return None
    mean, std = -storage.low / storage.span, 1 / storage.span
    return Normalization.model_construct(mean=mean.ravel().tolist(), std=std.ravel().tolist())
