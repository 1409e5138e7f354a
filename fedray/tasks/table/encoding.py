"""From typed columns to a task. Every statistic comes from the training rows alone."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from fedray.core.arrays import Array
from fedray.core.errors import InputError, suggest
from fedray.tasks.labels import encode_labels
from fedray.tasks.splits import split_rows
from fedray.tasks.task import Data, Examples, Task

MAX_CATEGORIES = 100


@dataclass
class TableTask(Task):
    """Rows are stored as their numbers, then for each category the input that it switches on."""

    numbers: int = 0

    def decode(self, stored: Tensor) -> Tensor:
        if self.numbers == stored.shape[1]:
            return stored
        # Unknown categories point at one spare input, which is cut off again.
        inputs = stored.new_zeros(len(stored), self.input_shape[0] + 1)
        inputs[:, : self.numbers] = stored[:, : self.numbers]
        inputs.scatter_(1, stored[:, self.numbers :].to(torch.int64), 1.0)
        return inputs[:, :-1].contiguous()


def table_task(
    data: Data,
    table: pd.DataFrame,
    label: str,
    owner_column: str | None,
    *,
    ignore: list[str],
    given_test_rows: int = 0,
) -> TableTask:
    """Float columns are numbers, with NaN for a gap; the others are categories."""
    if owner_column is not None and owner_column not in table:
        hint = suggest(owner_column, table.columns)
        raise InputError(f"there is no column {owner_column!r} to partition by. {hint}")
    classes, labels = encode_labels(table[label])
    rows = split_rows(data, labels, given_test_rows)
    features = table.drop(columns=[label, *ignore]).sort_index(axis=1)
    numeric = [name for name in features if pd.api.types.is_float_dtype(features[name])]

    stored: list[Array] = []
    described: list[dict[str, Any]] = []
    for name in numeric:
        encoded, description = _standardise(features[name].to_numpy(), rows["train"])
        stored += encoded
        described.append({"column": name, **description})
    numbers = width = len(stored)
    for name, cells in features.drop(columns=numeric).items():
        categories = _common_categories(cells.iloc[rows["train"]])
        codes = pd.Index(categories).get_indexer(pd.Index(cells))
        stored.append(np.where(codes < 0, -1, codes + width).astype(np.float32))
        described.append({"column": name, "categories": categories})
        width += len(categories)
    if not width:
        raise InputError(f"apart from {label!r} there is no column to learn from.")

    matrix = np.stack(stored, axis=1)
    matrix[:, numbers:][matrix[:, numbers:] < 0] = width
    return TableTask(
        splits={split: Examples(matrix[index], labels[index]) for split, index in rows.items()},
        classes=classes,
        input_shape=(width,),
        owners=None if owner_column is None else _ranks(table[owner_column])[rows["train"]],
        description={"columns": described},
        numbers=numbers,
    )


def _standardise(values: Array, train: Array) -> tuple[list[Array], dict[str, Any]]:
    """Gaps take the mean. If training rows have any, a second input marks them."""
    gaps = np.isnan(values)
    known = values[train][~gaps[train]]
    mean = float(known.mean()) if len(known) else 0.0
    scale = float(known.std()) if len(known) and np.ptp(known) else 1.0
    marks_gaps = bool(gaps[train].any())
    encoded = [np.where(gaps, 0.0, (values - mean) / scale), *([gaps] if marks_gaps else [])]
    description = {"mean": mean, "scale": scale, "marks_gaps": marks_gaps}
    return [column.astype(np.float32) for column in encoded], description


def _common_categories(cells: pd.Series) -> list[str]:
    """A value seen once, such as an id, can teach nothing."""
    counts = cells.value_counts().sort_index().sort_values(ascending=False, kind="stable")
    return sorted(counts[counts > 1].index[:MAX_CATEGORIES])


def _ranks(cells: pd.Series) -> Array:
    return pd.factorize(cells, sort=True, use_na_sentinel=False)[0]
