"""A user's table, and the inference of each column's type."""

from typing import Any, Literal

import numpy as np
import pandas as pd

from fedray.core.arrays import Array
from fedray.core.errors import InputError
from fedray.tasks.labels import in_training_spelling, name_classes
from fedray.tasks.table_reading import SAME_ROWS, RawTable, TableData, as_text
from fedray.tasks.tabular import leaks
from fedray.tasks.tabular.data import Encoding, Tabular, TypedTable
from fedray.tasks.tabular.dates import ADVICE, DateOrder, read_dates
from fedray.tasks.tabular.encoding import MAX_CATEGORIES, holds_numbers
from fedray.tasks.tabular.lists import read_lists
from fedray.tasks.tabular.numbers import PLAIN, Readings, read_numbers

GAPS = ["?", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "None", "-"]
MOST_FRACTIONAL_CLASSES = 10
MOST_WHOLE_CLASSES = 20


class Table(TableData, Tabular):
    """Your own table, with mixed columns and missing cells.

    Numbers and dates are standardised, and a missing value gets the mean. A list of numbers becomes
    as many inputs. Any other column is one-hot encoded over its 100 most common values, with
    missing as one more value. Ids, row numbers and the column that names the client are not inputs.
    """

    kind: str = "table"
    task: Literal["classification", "regression"] | None = None
    """By default classification, and a label that looks like an amount is refused."""
    ignore: list[str] = []
    """Columns that are not inputs. A partition may still use one."""
    categorical: list[str] = []
    """Columns that are categories although they look like numbers, dates or lists."""
    missing: list[str] = GAPS
    """The texts that mark a missing value, besides an empty cell and infinity."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark; the other one groups thousands. By default what the numbers show."""
    date_order: DateOrder | None = None
    """The order of day, month and year in a column that can be read in several."""
    equal_rows: Literal["auto", "together", "apart"] = "auto"
    """Whether rows with the same inputs stay `together` in one split. With `auto` they do unless
    chance explains them, as in a table with few columns."""

    def typed(self, owner_column: str | None, init_encoding: Encoding | None) -> TypedTable:
        before = init_encoding["columns"] if init_encoding else []
        named = [owner_column, *self.ignore, *self.categorical, *self.keep]
        raw = self.read([*named, *(column["column"] for column in before)])
        table, given = raw.table, raw.given_test_rows
        self.check_names(table.columns, owner_column, "ignore", "categorical")
        left_out = raw.left_out | self.client_column(owner_column, self.label)
        left_out |= {name: "it is under `ignore`" for name in self.ignore if name != self.label}
        categorical = {*self.categorical, *(c["column"] for c in before if c.get("categories"))}

        names = sorted(set(table.columns) - {self.label, *left_out})
        inputs, marks, dates = self._inputs(raw, names, categorical)
        labels = self._labels(raw, marks, decided=bool(self.task or init_encoding))

        with_ids = self._originals(inputs, labels)
        ids = self._ids(inputs, given, with_ids, dates)
        if init_encoding:
            inputs_before = {column["column"] for column in before}
            ids |= {
                name: why
                for name, why in init_encoding.get("left_out", {}).items()
                if name in inputs and name not in (*inputs_before, *self.keep)
            }
        inputs = inputs.drop(columns=list(ids))
        originals = self._originals(inputs, labels) if ids else None
        originals = with_ids if originals is None else originals
        if given:
            copied = _with_copied_test_rows(inputs, labels, given, originals)
            originals = None if self.equal_rows == "apart" else copied
        notes = {"dates": dates} | _repeats(originals, len(table) - given)
        owners = None if owner_column is None else self._owners(table[owner_column])
        return TypedTable(inputs, labels, given, owners, left_out | ids, originals, notes)

    def _inputs(
        self, raw: RawTable, names: list[str], categorical: set[str]
    ) -> tuple[pd.DataFrame, set[str], list[str]]:
        """The typed columns, the decimal marks that they show, and which of them are dates."""
        columns: dict[str, pd.Series | Readings] = {}
        dates = []
        for name in names:
            cells = raw.table[name]
            if name in categorical:
                columns[name] = in_training_spelling(self._text(cells), raw.given_test_rows)
            elif (parts := read_lists(cells, self.missing)) is not None:
                columns |= parts
            elif readings := self._numbers(cells):
                columns[name] = readings
            elif (days := read_dates(text := self._text(cells), self.date_order)) is not None:
                columns[name] = days
                dates.append(name)
            else:
                columns[name] = _categories(in_training_spelling(text, raw.given_test_rows))
        marks = {c.only_mark for c in columns.values() if isinstance(c, Readings) and c.only_mark}
        arrays = {
            name: (
                column.settle(marks, raw.delimiter) if isinstance(column, Readings) else column
            ).array
            for name, column in columns.items()
        }
        return pd.DataFrame(arrays, index=pd.RangeIndex(len(raw.table)), copy=False), marks, dates

    def _labels(self, raw: RawTable, marks: set[str], decided: bool) -> pd.Series:
        cells = raw.table[self.label]
        if self.task == "regression":
            readings = self._numbers(cells)
            if readings is None:
                raise InputError("regression needs a column of numbers.", ("label",))
            amounts = readings.settle(marks, raw.delimiter)
            self._refuse_gaps(amounts.isna())
            if amounts.nunique() < 2:
                raise InputError("has one value only, so there is nothing to learn.", ("label",))
            return amounts

        text, marked = as_text(cells), self._text(cells)
        plain = marked.str.replace(",", ".") if self.decimal == "," else marked
        numeric = plain[plain != ""].str.fullmatch(PLAIN).all()
        # `None` or `-` may well be a class, so marks of gaps count only among numbers.
        self._refuse_gaps(marked == "" if numeric else text.isin(["", "?", "#N/A"]))
        labels = in_training_spelling(plain if numeric else text, raw.given_test_rows)
        if not decided and self._looks_like_amounts(labels):
            raise InputError(
                f"the column {self.label!r} holds {labels.nunique():,} different numbers. Set "
                "`task: regression` to predict them as amounts, or `task: classification` if each "
                "is a class.",
                ("label",),
            )
        return labels

    def _looks_like_amounts(self, labels: pd.Series) -> bool:
        if labels.nunique() <= MOST_FRACTIONAL_CLASSES:
            return False
        try:
            readings = read_numbers(labels, labels, ".,")
        except InputError:
            return False  # Words among the numbers make them classes.
        if readings is None:
            return False
        counts = next(iter(readings.by_mark.values())).value_counts().sort_index()
        values = counts.index.to_numpy()
        if (values % 1 != 0).any():
            # Codes such as 1.1 and 1.10 give more classes than numbers.
            return len(name_classes(labels)[0]) == len(values) or counts.min() < 2
        numbered = values[0] in (0, 1) and (np.diff(values) == 1).all() and counts.min() > 1
        return len(values) > MOST_WHOLE_CLASSES and not numbered

    def _refuse_gaps(self, gaps: pd.Series) -> None:
        if gaps.any():
            raise InputError(
                f"{gaps.index[gaps][0]} has no label in the column {self.label!r} "
                f"({gaps.sum()} such rows). Fill it in or remove the row."
            )

    def _ids(
        self, inputs: pd.DataFrame, given: int, originals: Array | None, dates: list[str]
    ) -> dict[str, str]:
        """Find id columns in the deduplicated training file, as a test file may restart its ids."""
        rows = inputs.iloc[: len(inputs) - given]
        if originals is not None:
            rows = rows[~pd.Index(originals[: len(rows)]).duplicated()]
        ids = {}
        for name, cells in rows.items():
            # Text that never repeats is no input anyway.
            if name in (*self.keep, *dates) or (
                not holds_numbers(cells) and inputs[name].is_unique
            ):
                continue
            if reason := leaks.id_reason(cells, only_input=inputs.shape[1] == 1):
                ids[str(name)] = f"{reason} (`keep` makes it an input)"
        return ids

    def _originals(self, inputs: pd.DataFrame, labels: pd.Series) -> Array | None:
        if self.equal_rows == "apart":
            return None
        return leaks.find_originals(inputs, labels, always=self.equal_rows == "together")

    def _owners(self, cells: pd.Series) -> pd.Series:
        """Numbers are sorted by value, unless that would merge clients such as 1.1 and 1.10."""
        text = self._text(cells)
        as_written = cells.name in (*self.ignore, *self.categorical)
        if as_written or not text[text != ""].str.fullmatch(PLAIN).all():
            return text
        numbers = text.mask(text == "").astype("float64")
        return numbers if numbers.nunique(dropna=False) == text.nunique() else text

    def _numbers(self, cells: pd.Series) -> Readings | None:
        cells = cells.dt.total_seconds() if cells.dtype.kind == "m" else cells
        # Real numbers need no text, and making it is slow.
        text = cells if cells.dtype.kind in "iuf" else self._text(cells)
        return read_numbers(cells, text, self.decimal or ".,")

    def _text(self, cells: pd.Series) -> pd.Series:
        text = as_text(cells)
        gaps = text.isin(self.missing)
        return text.mask(gaps, "") if gaps.any() else text


def _categories(text: pd.Series) -> pd.Series:
    values = text[text != ""].drop_duplicates()
    if len(values) > MAX_CATEGORIES:
        return text
    folded = values.str.normalize("NFKC").str.casefold().str.rstrip(".")
    if folded.duplicated().any():
        alike = values[(folded == folded[folded.duplicated()].iloc[0]).to_numpy()]
        raise InputError(
            f"{alike.index[1]}: the column {text.name!r} has both {alike.iloc[0]!r} and "
            f"{alike.iloc[1]!r}. Spell each value one way, {ADVICE}"
        )
    return text


def _with_copied_test_rows(
    inputs: pd.DataFrame, labels: pd.Series, given: int, originals: Array | None
) -> Array | None:
    """Treat the test rows as copies if they occur as one block in the training file."""
    hashes = leaks.row_hashes(pd.concat([inputs, labels.set_axis(inputs.index)], axis=1))
    train, test = hashes[:-given], hashes[-given:]
    all_copied = originals is not None and (originals >= len(train)).all()
    if all_copied or np.array_equal(np.sort(train), np.sort(test)):
        raise InputError(SAME_ROWS, ("test_path",))
    start, shifted = divmod(train.tobytes().find(test.tobytes()), hashes.itemsize)
    if shifted or given < leaks.FEWEST_COUNTED:
        return originals
    originals = np.arange(len(hashes)) if originals is None else originals.copy()
    originals[start : start + given] = len(train) + np.arange(given)
    return originals


def _repeats(originals: Array | None, first_test: int) -> dict[str, Any]:
    if originals is None:
        return {}
    training = originals[:first_test]
    dropped = int((training >= first_test).sum())
    return {
        "repeated_rows": int((training != np.arange(first_test)).sum()) - dropped,
        "dropped_rows": {"copied test": dropped} if dropped else {},
    }
