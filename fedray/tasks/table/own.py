"""A user's own table: deciding what each column is."""

import re
import unicodedata
from typing import Literal

import numpy as np
import pandas as pd

from fedray.core.errors import InputError, suggest
from fedray.tasks.sheets import SheetData
from fedray.tasks.table.encoding import MAX_CATEGORIES, table_task
from fedray.tasks.task import Task

GAPS = ["?", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "None", "-"]
# A number as people dress it up: 1,234.5  1 234  $5  12%  (3)  3-  '7
DRESSED_NUMBER = re.compile(
    r"[-+\u2212('$€£¥₩\s]*\d+(?:[.,'\u2019\s]\d{3})*(?:[.,]\d+)?(?:[eE][-+]?\d+)?[-)%$€£¥₩\s]*"
)
ISO_DATE = r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d\S*)?"
OTHER_DATE = r"(?:\d\d?[-./ ](?:\d\d?|[A-Za-z]{3,9})[-./ ]|[A-Za-z]{3,9} \d\d?, )\d{4}\b.*"


class Table(SheetData):
    """Your own table, with a header, mixed columns and missing cells.

    Numbers and ISO dates are standardised, and a gap takes the mean. Any other column is
    one-hot encoded over its 100 most common values, with a gap as a value of its own.
    """

    kind: str = "table"
    ignore: list[str] = []
    """Columns that are no inputs, such as ids. A partition may still use one."""
    categorical: list[str] = []
    """Columns that are categories although they look like numbers."""
    missing: list[str] = GAPS
    """What marks a gap, besides an empty cell."""
    decimal: Literal[".", ","] = "."
    """The decimal mark."""

    def load(self, owner_column: str | None) -> Task:
        table, given_test_rows = self.read()
        for key, names in (("ignore", self.ignore), ("categorical", self.categorical)):
            for index, name in enumerate(names):
                if name not in table:
                    hint = suggest(name, table.columns)
                    raise InputError(f"there is no column {name!r}. {hint}", (key, index))
        typed = pd.DataFrame({name: self._column(name, table[name]) for name in table.columns})
        return table_task(
            self,
            typed,
            self.label,
            owner_column,
            ignore=self.ignore,
            given_test_rows=given_test_rows,
        )

    def _column(self, name: str, cells: pd.Series) -> pd.Series:
        if name == self.label:
            return self._labels(cells)
        if name in self.ignore or name in self.categorical:
            return self._text(cells)
        if cells.dtype.kind in "iuf":
            numbers = cells.astype("float64")
        else:
            text = self._text(cells)
            numbers = self._numbers(text)
            odd = text[numbers.isna() & (text != "")]
            if len(odd) and not self._meant_as_numbers(odd, int(numbers.notna().sum())):
                return _dates_or_categories(name, text)
            if len(odd):
                raise InputError(
                    f"{odd.index[0]}: {odd.iloc[0]!r} is no plain number, though the column "
                    f"{name!r} seems to hold numbers. Mend the cell, or set `decimal` for decimal "
                    "commas, `missing` for a mark of gaps, or `categorical` for categories."
                )
        if len(huge := numbers[numbers.abs() > 1e100]):
            raise InputError(f"{huge.index[0]}: the column {name!r} holds {huge.iloc[0]}.")
        return numbers

    def _labels(self, cells: pd.Series) -> pd.Series:
        # `None` or `-` may well be a class, so marks of gaps count only among numbers.
        text, marked = _stripped(cells), self._text(cells)
        numeric = self._numbers(marked[marked != ""]).notna().all()
        gaps = (marked == "") if numeric else text.isin(["", "?", "#N/A"])
        if gaps.any():
            raise InputError(
                f"{text.index[gaps][0]} has no label in the column {self.label!r} "
                f"({gaps.sum()} such rows). Fill it in or remove the row."
            )
        return self._numbers(text) if numeric else text

    def _text(self, cells: pd.Series) -> pd.Series:
        text = _stripped(cells)
        return text.mask(text.isin(self.missing), "")

    def _numbers(self, text: pd.Series) -> pd.Series:
        if self.decimal == ",":
            # Swapped, so that a point, which then groups thousands, fails to parse.
            text = text.str.translate({ord(","): ".", ord("."): ","})
        readable = pd.to_numeric(text, errors="coerce").notna()
        return text.where(readable, np.nan).astype("float64")

    @staticmethod
    def _meant_as_numbers(odd: pd.Series, plain: int) -> bool:
        dressed = sum(bool(DRESSED_NUMBER.fullmatch(cell)) for cell in odd)
        return plain + dressed > len(odd) - dressed


def _dates_or_categories(name: str, text: pd.Series) -> pd.Series:
    """Dates become days, and so numbers."""
    values = text[text != ""].drop_duplicates()
    advice = "or list the column under `categorical` or `ignore`."
    if values.str.fullmatch(f"{ISO_DATE}|{OTHER_DATE}").all():
        dates = pd.to_datetime(text, format="ISO8601", errors="coerce", utc=True)
        if len(unread := text[dates.isna() & (text != "")]):
            raise InputError(
                f"{unread.index[0]}: {unread.iloc[0]!r} in the column {name!r} looks like a date. "
                f"Write dates as 2024-12-31, {advice}"
            )
        return (dates - pd.Timestamp(0, tz="UTC")).dt.total_seconds() / 86_400
    folded = values.str.normalize("NFKC").str.casefold().str.rstrip(".")
    if len(values) <= MAX_CATEGORIES and folded.duplicated().any():
        alike = values[(folded == folded[folded.duplicated()].iloc[0]).to_numpy()]
        raise InputError(
            f"{alike.index[1]}: the column {name!r} has both {alike.iloc[0]!r} and "
            f"{alike.iloc[1]!r}. Spell each value one way, {advice}"
        )
    return text


def _stripped(cells: pd.Series) -> pd.Series:
    text = cells.astype("str").fillna("").str.strip()
    return text.map({cell: unicodedata.normalize("NFC", cell) for cell in text.unique()})
