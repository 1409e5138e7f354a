"""Encoding an array of labels from a file as class numbers."""

import numpy as np
import pandas as pd

from fedray.core.arrays import Array
from fedray.core.errors import InputError
from fedray.tasks.labels import encode_labels


def encode_label_array(labels: Array) -> tuple[list[str], Array]:
    """Each row's label may be a scalar, a list of one, or one-hot."""
    if labels.size != len(labels):
        if labels.ndim != 2 or not (np.isin(labels, (0, 1)).all() and (labels.sum(1) == 1).all()):
            raise InputError(
                f"the labels have the shape {labels.shape} and are not one-hot. Each row needs "
                "exactly one class."
            )
        labels = labels.argmax(axis=1)
    labels = labels.ravel()
    if pd.isna(labels).any() or (labels.dtype.kind == "f" and (labels % 1 != 0).any()):
        raise InputError("each label should be a class: a whole number or a name.")
    cells = labels.astype(np.int64 if labels.dtype.kind in "biuf" else str)
    try:
        return encode_labels(pd.Series(cells, name="labels"))
    except InputError as error:
        error.key = ()  # These kinds of data have no key `label`.
        raise
