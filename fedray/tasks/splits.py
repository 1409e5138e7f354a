"""Disjoint, stratified splits of a data set's rows."""

import numpy as np

from fedray.core.arrays import Array
from fedray.core.errors import InputError
from fedray.core.streams import stream
from fedray.tasks.task import Data, Examples

DEFAULT_TEST_FRACTION = 0.2


def split_examples(
    data: Data, inputs: Array, labels: Array, given_test_rows: int = 0
) -> dict[str, Examples]:
    rows = split_rows(data, labels, given_test_rows)
    return {split: Examples(inputs[index], labels[index]) for split, index in rows.items()}


def split_rows(
    data: Data,
    labels: Array,
    given_test_rows: int = 0,
    unit: str = "rows",
    originals: Array | None = None,
) -> dict[str, Array]:
    """Row numbers by split. The last `given_test_rows` rows are the data's own test set.

    With another `unit`, such as patients, those are split, and the caller limits the rows.
    `originals` gives for each row the one whose split it shares, which is mostly itself. A row
    whose original is a given test row is in no split, unless it is a given test row too.
    """
    if given_test_rows and data.test_fraction is not None:
        raise InputError("this data has test rows of its own; remove the key.", ("test_fraction",))
    if not given_test_rows and data.test_fraction == 0:
        raise InputError("a run needs test rows; give a share above 0.", ("test_fraction",))
    first_test = len(labels) - given_test_rows
    drawn = np.arange(first_test)
    if originals is not None:
        drawn = drawn[originals[:first_test] == drawn]
    count = len(drawn)
    # Test rows go first, so that they stay the same whatever else is held out.
    fractions = {
        "test": 0.0 if given_test_rows else data.test_fraction or DEFAULT_TEST_FRACTION,
        "validation": data.validation_fraction,
        "public": data.public_fraction,
        "trusted": data.trusted_fraction,
    }
    sizes = [max(1, round(share * count)) if share else 0 for share in fractions.values()]
    if sum(sizes) >= count:
        raise InputError(f"the held-out fractions leave none of the {count} {unit} for training.")
    order = drawn[_interleave_classes(labels[drawn], stream(data.split_seed, "split"))]
    parts = [
        np.sort(part) if originals is None else np.flatnonzero(np.isin(originals, part))
        for part in np.split(order, np.cumsum(sizes))
    ]
    rows = dict(zip([*fractions, "train"], parts, strict=True))
    if given_test_rows:
        rows["test"] = np.arange(first_test, len(labels))
    if unit == "rows":
        return {split: limit_rows(data, split, index, labels) for split, index in rows.items()}
    return rows


def limit_rows(data: Data, split: str, rows: Array, labels: Array) -> Array:
    """Draw a stratified sample of the size that `max_train_rows` or its counterpart allows."""
    if not (most := data.most_rows(split)):
        return rows
    order = _interleave_classes(labels[rows], stream(data.split_seed, "fewer", split))
    return np.sort(rows[order[:most]])


def _interleave_classes(labels: Array, rng: np.random.Generator) -> Array:
    """A random order in which every contiguous part has about the class shares of the whole."""
    position = np.empty(len(labels))
    for label in np.unique(labels):
        members = np.flatnonzero(labels == label)
        position[members] = (rng.permutation(len(members)) + 0.5) / len(members)
    return np.lexsort((rng.random(len(labels)), position))
