"""The base of all tabular data, which splits and encodes typed columns."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from fedray.core.arrays import Array
from fedray.core.errors import InputError, suggest, under
from fedray.tasks.labels import encode_labels, name_classes, respelled
from fedray.tasks.splits import split_rows
from fedray.tasks.tabular.encoding import (
    Column,
    common_categories,
    encode,
    fit_column,
    fit_columns,
    holds_numbers,
    standardised,
    width_of,
)
from fedray.tasks.tabular.task import RegressionTask, TableTask
from fedray.tasks.task import Data, Examples, Task

STRATA = 10

Encoding = dict[str, Any]
"""The data.json of the run that `init` names."""


@dataclass
class TypedTable:
    inputs: pd.DataFrame
    labels: pd.Series
    """Floats for regression, and else text."""
    given_test_rows: int
    owners: pd.Series | None
    left_out: dict[str, str]
    originals: Array | None = None
    """For each row, the row that it is a copy of. See `split_rows`."""
    notes: dict[str, Any] = field(default_factory=dict)
    """Further entries of the task's description."""


class Tabular(Data):
    keep: list[str] = []
    """Columns that stay inputs although they name the client or look like ids."""

    def typed(self, owner_column: str | None, init_encoding: Encoding | None) -> TypedTable:
        raise NotImplementedError

    def load(self, owner_column: str | None, init_encoding: Encoding | None = None) -> Task:
        """With `init_encoding`, columns and labels are encoded as they were in that run."""
        table = self.typed(owner_column, init_encoding)
        regression, labels = holds_numbers(table.labels), table.labels
        if init_encoding and regression != ("target" in init_encoding):
            _refuse("only one of that run and this one is a regression.")
        if regression:
            classes = [str(labels.name)]
            strata = ((labels.rank() - 1) * STRATA // len(labels)).to_numpy()
        else:
            classes, strata = (
                _labels_like_init(labels, init_encoding) if init_encoding else encode_labels(labels)
            )
        rows = split_rows(self, strata, table.given_test_rows, originals=table.originals)

        inputs = (
            _inputs_like_init(table, init_encoding["columns"]) if init_encoding else table.inputs
        )
        columns = init_encoding["columns"] if init_encoding else fit_columns(inputs, rows["train"])
        if not (width := sum(map(width_of, columns))):
            reasons = "".join(f" {name!r} is left out: {w}." for name, w in table.left_out.items())
            raise InputError(
                f"apart from {labels.name!r} there is no column to learn from.{reasons}"
            )
        description = {"columns": columns, "left_out": table.left_out} | table.notes
        targets = strata
        if regression:
            target = (
                init_encoding["target"] if init_encoding else fit_column(labels.iloc[rows["train"]])
            )
            [targets], description["target"] = standardised(labels.to_numpy(), target), target
        matrix = encode(inputs, columns)
        return (RegressionTask if regression else TableTask)(
            splits={name: Examples(matrix[index], targets[index]) for name, index in rows.items()},
            classes=classes,
            input_shape=(width,),
            owners=None if table.owners is None else _values(table.owners.iloc[rows["train"]]),
            description=description,
            numbers=sum(width_of(column) for column in columns if "mean" in column),
        )

    def check_names(self, present: Iterable[str], owner_column: str | None, *keys: str) -> None:
        """Refuses unknown columns in the partition, in `keep` and in the lists named by `keys`."""
        present = list(present)
        if owner_column is not None and owner_column not in present:
            hint = suggest(owner_column, present)
            raise InputError(f"there is no column {owner_column!r} to partition by. {hint}")
        for key in ("keep", *keys):
            for index, name in enumerate(getattr(self, key)):
                if name not in present:
                    hint = suggest(name, present)
                    raise InputError(f"there is no column {name!r}. {hint}", (key, index))

    def client_column(self, owner_column: str | None, label: str) -> dict[str, str]:
        """The `left_out` entry for the column that names the clients, unless it is kept."""
        if owner_column is None or owner_column in (label, *self.keep):
            return {}
        return {owner_column: "it names the client (`keep` makes it an input)"}


def _values(cells: pd.Series) -> Array:
    if not holds_numbers(cells):
        return cells.to_numpy(dtype=str)
    return cells.to_numpy(dtype=np.int64 if (cells % 1 == 0).all() else np.float64)


def _refuse(message: str) -> NoReturn:
    with under("init", root=True):
        raise InputError(message)


def _labels_like_init(labels: pd.Series, init_encoding: Encoding) -> tuple[list[str], Array]:
    classes: list[str] = init_encoding["classes"]
    names, codes = name_classes(labels)
    places = pd.Index(classes).get_indexer(pd.Index(respelled(pd.Series(names), classes)))
    if (places < 0).any():
        new = names[places.argmin()]
        _refuse(f"that run had no class {new!r}, so its outputs stand for other classes.")
    return classes, places[codes].astype(np.int64)


def _inputs_like_init(table: TypedTable, columns: list[Column]) -> pd.DataFrame:
    """The inputs that the init run had, in its spelling. Any others are refused."""
    before = {column["column"]: column for column in columns}
    for name, cells in table.inputs.items():
        if name not in before and (holds_numbers(cells) or common_categories(cells)):
            _refuse(f"that run had no input {name!r}. List it under data.ignore.")
    matched = {}
    for name, column in before.items():
        if not width_of(column):
            matched[name] = pd.Series("", table.inputs.index)
        elif name in table.left_out:
            _refuse(f"that run had the input {name!r}, left out here: {table.left_out[name]}.")
        elif name not in table.inputs:
            _refuse(f"that run had the input {name!r}, and this table has no such column.")
        elif holds_numbers(cells := table.inputs[name]) != ("mean" in column):
            _refuse(f"the column {name!r} holds numbers in only one of that run and this one.")
        else:
            matched[name] = cells if "mean" in column else respelled(cells, column["categories"])
    return pd.DataFrame({name: cells.array for name, cells in matched.items()})
