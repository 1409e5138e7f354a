"""Data that comes in named parts, such as train and val, split so that no input is in two."""

import re
from hashlib import blake2b
from typing import Any

import numpy as np
import pandas as pd

from fedray.core.arrays import Array
from fedray.core.errors import InputError
from fedray.tasks.splits import limit_rows, split_rows
from fedray.tasks.task import Data, Examples

SPELLINGS = {
    "train": "train|training",
    "validation": "val|valid|validate|validation|dev|eval|evaluation",
    "test": "test|testing",
}
Rows = dict[str, Array]


def split_named(name: str) -> str | None:
    """The split that a name such as `Train`, `valid`, `testSet` or `seg_train` stands for."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold()
    found = [
        split
        for split, spellings in SPELLINGS.items()
        if re.search(rf"(?<![a-z])({spellings})(set|data|dataset|image|img)?s?(?![a-z])", words)
    ]
    return found[0] if len(found) == 1 else None


def identities(inputs: Array) -> Array:
    """A number for each row, which is the same for equal rows."""
    if inputs.dtype != object:
        inputs = np.array([blake2b(row.tobytes(), digest_size=16).digest() for row in inputs], "O")
    return pd.factorize(inputs)[0]


def split_given(
    data: Data, sizes: dict[str, int], identity: Array, labels: Array, users: Array | None = None
) -> tuple[Rows, dict[str, Any]]:
    """Row numbers by split, and what was left out, for parts that lie in the order of `sizes`.

    Rows of one identity never end up in two splits. With `users`, whole users are held out.
    """
    ends = np.cumsum([*sizes.values()])
    parts = zip(sizes.items(), ends, strict=True)
    given = {split: np.arange(end - size, end) for (split, size), end in parts if size}
    left_out = {}
    if "validation" in given and "test" not in given and data.test_fraction is None:
        given["test"] = given.pop("validation")
    if "validation" in given and data.validation_fraction:
        count = len(given.pop("validation"))
        left_out[f"its {count:,} validation rows"] = "validation_fraction draws others"
    total = sum(map(len, given.values()))

    taken = np.zeros(len(identity), dtype=bool)
    for split in ("test", "validation", "train"):
        rows = given.get(split, np.arange(0))
        given[split] = rows[~taken[identity[rows]]]
        taken[identity[rows]] = True
    pool = given.pop("train")
    if not len(pool):
        raise InputError("there are no training rows, apart from copies of held-out rows.")

    distinct = pool[np.sort(np.unique(identity[pool], return_index=True)[1])]
    splits = _hold_out(data, distinct, given["test"], labels, users)
    # Copies within the training rows leak nothing, and may be there to balance the classes.
    splits["train"] = pool[np.isin(identity[pool], identity[splits["train"]])]
    splits |= {split: rows for split, rows in given.items() if len(rows)}
    copies = total - sum(map(len, splits.values()))
    notes = {"left_out": left_out, "dropped_rows": {"copies of held-out": copies} if copies else {}}
    return {split: limit_rows(data, split, rows, labels) for split, rows in splits.items()}, notes


def examples_by_split(inputs: Array, labels: Array, rows: Rows) -> dict[str, Examples]:
    return {split: Examples(inputs[index], labels[index]) for split, index in rows.items()}


def _hold_out(data: Data, rows: Array, test: Array, labels: Array, users: Array | None) -> Rows:
    """Splits `rows` by the fractions. No test rows are drawn if the data has its own."""
    unit_of = np.arange(len(rows)) if users is None else pd.factorize(users[rows], sort=True)[0]
    classes = labels[rows] if users is None else np.zeros(unit_of.max() + 1)
    unit, given = "distinct rows" if users is None else "users", min(len(test), 1)
    drawn = split_rows(data, np.pad(classes, (0, given)), given, unit)
    return {split: rows[np.isin(unit_of, units)] for split, units in drawn.items()}
