"""A backdoor trigger for tables."""

from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
import pandas as pd
from pydantic import Field
from torch import Tensor

from fedray.core.devices import constant
from fedray.core.errors import InputError, suggest, under
from fedray.tasks.backdoor import Backdoor
from fedray.tasks.labels import respelled
from fedray.tasks.tabular.dates import read_dates
from fedray.tasks.tabular.encoding import Column, standardised, width_of
from fedray.tasks.tabular.numbers import PLAIN
from fedray.tasks.task import Task, Trigger

Value = bool | int | float | str | None


class Columns(Backdoor):
    """Set some columns of a table to fixed values. `dba` gives each attacker some of them."""

    kind: str = "columns"
    values: Annotated[dict[str, Value], Field(min_length=1)]
    """By column, as in the file: a number, a date such as 2024-12-31, a category, or null for a
    missing value."""

    def trigger_for(self, task: Task) -> Trigger:
        if "columns" not in task.description:
            raise InputError("needs a table with named columns, and this data has none.", ("kind",))
        target, first = self.target_in(task), 0
        found: dict[str, tuple[int, Column]] = {}
        for column in task.description["columns"]:
            found[column["column"]] = first, column
            first += width_of(column)
        stamps = []
        for name, value in self.values.items():
            with under("values", name):
                if why := task.description["left_out"].get(name):
                    raise InputError(f"the model does not see this column: {why}.")
                if name not in found:
                    raise InputError(f"there is no such input. {suggest(name, found)}")
                first, column = found[name]
                is_date = name in task.description.get("dates", [])
                stamps.append((first, _encoded(value, column, is_date)))
        return ColumnsTrigger(target, tuple(stamps))


def _encoded(value: Value, column: Column, is_date: bool) -> list[float]:
    """The column's inputs for this value."""
    text = pd.Series(["" if value is None else str(value)], ["this value"], name=column["column"])
    if "categories" in column:
        [name] = respelled(text, column["categories"])
        if name not in column["categories"]:
            hint = suggest(name, column["categories"])
            raise InputError(f"the model has no input for the category {name!r}. {hint}")
        return [float(name == category) for category in column["categories"]]
    number: Any = np.array([np.nan])
    if value is not None and is_date:
        if (number := read_dates(text, "ymd")) is None:
            raise InputError("should be a date, such as 2024-12-31.")
    elif value is not None:
        if not text.str.fullmatch(PLAIN).all():
            raise InputError("should be a number.")
        number = text.astype("float64")
    with np.errstate(over="ignore"):
        inputs = np.concatenate(standardised(np.asarray(number), column))
    if not np.isfinite(inputs).all():
        raise InputError("is too large for this column.")
    return [float(one) for one in inputs]


@dataclass(frozen=True)
class ColumnsTrigger(Trigger):
    stamps: tuple[tuple[int, list[float]], ...]
    """For each column, the index of its first input and the values from there on."""

    @property
    def most_parts(self) -> int:
        return len(self.stamps)

    def stamp(self, inputs: Tensor, part: tuple[int, int] = (0, 1)) -> Tensor:
        stamped = inputs.clone()
        for first, values in self.stamps[part[0] :: part[1]]:
            stamped[:, first : first + len(values)] = constant(
                (*values,), inputs.dtype, inputs.device
            )
        return stamped
