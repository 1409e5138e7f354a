"""Encoding typed columns as a model's inputs. All statistics come from the training rows."""

from typing import Any

import numpy as np
import pandas as pd

from fedray.core.arrays import Array

MAX_CATEGORIES = 100

Column = dict[str, Any]
"""How one column is encoded, as data.json stores it: `column`, and either `categories` or
`mean`, `scale` and `marks_gaps`."""


def holds_numbers(cells: pd.Series) -> bool:
    """Float columns are numbers, with NaN for a gap; the others are categories."""
    return cells.dtype.kind == "f"


def fit_columns(table: pd.DataFrame, train: Array) -> list[Column]:
    """Fit each column's encoding. Numbers come first, as in the model's inputs."""
    columns = [fit_column(cells.iloc[train]) for _, cells in table.items()]
    return sorted(columns, key=lambda column: "categories" in column)


def fit_column(cells: pd.Series) -> Column:
    if not holds_numbers(cells):
        return {"column": cells.name, "categories": common_categories(cells)}
    known = cells.dropna().to_numpy()
    return {
        "column": cells.name,
        "mean": float(known.mean()) if len(known) else 0.0,
        "scale": float(known.std()) if len(known) and np.ptp(known) else 1.0,
        "marks_gaps": len(known) < len(cells),
    }


def common_categories(cells: pd.Series) -> list[str]:
    """The most common values. One that occurs only once, such as an id, is left out."""
    counts = cells.value_counts()
    counts = counts[counts > 1].sort_index().sort_values(ascending=False, kind="stable")
    return sorted(counts.index[:MAX_CATEGORIES])


def width_of(column: Column) -> int:
    """How many inputs the model has for it."""
    return len(column["categories"]) if "categories" in column else 1 + int(column["marks_gaps"])


def standardised(values: Array, column: Column) -> list[Array]:
    """Missing values get the mean. If training rows have any, a second input marks them."""
    gaps = np.isnan(values)
    encoded = np.where(gaps, 0.0, (values - column["mean"]) / column["scale"])
    return [part.astype(np.float32) for part in (encoded, gaps)[: width_of(column)]]


def encode(table: pd.DataFrame, columns: list[Column]) -> Array:
    """The rows in the form that `TableTask` stores."""
    stored: list[Array] = []
    first, spare = 0, sum(map(width_of, columns))
    for column in columns:
        cells = table[str(column["column"])]
        if "categories" in column:
            codes, values = pd.factorize(cells)
            places = pd.Index(column["categories"]).get_indexer(values)
            stored.append(np.where(places < 0, spare, places + first).astype(np.float32)[codes])
        else:
            stored += standardised(cells.to_numpy(), column)
        first += width_of(column)
    return np.stack(stored, axis=1)
