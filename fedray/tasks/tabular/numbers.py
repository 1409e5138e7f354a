"""Columns of numbers as people write them: 1,234.5  1.234,5  1 234  $5  12%  (3)  3-."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from fedray.core.errors import InputError

PLAIN = r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"
NOT_FINITE = "(?i:[-+\u2212]?(?:inf|infinity|nan|∞))"
SYMBOLS = "[$€£¥₩₹%]"
LOOKS_NUMERIC = (
    rf"(?:{PLAIN}|[-+(\s]*{SYMBOLS}?[-\s]*[0-9]+(?:[.,' ][0-9]{{3}})*(?:[.,][0-9]+)?"
    rf"\s*{SYMBOLS}?[-)\s]*)"
)
UNIT = r" [^\d\s.,]{1,6}$"
# With fewer different values, such as `36 months` and `60 months`, categories serve as well.
FEWEST_WITH_UNIT = 20


@dataclass
class Readings:
    """A column's values under each decimal mark that reads all of its cells."""

    text: pd.Series
    by_mark: dict[str, pd.Series]

    @property
    def only_mark(self) -> str | None:
        return next(iter(self.by_mark)) if len(self.by_mark) == 1 else None

    def settle(self, other_marks: set[str], delimiter: str | None) -> pd.Series:
        """1.200 and 1,200 have two readings. The file's other columns may show which is meant."""
        first, *others = self.by_mark.values()
        if not others or first.equals(others[0]):
            return first
        marked = self.text[(first != others[0]).to_numpy() & first.notna().to_numpy()]
        dots = "." in marked.iloc[0]
        # No program writes 950 beside 1.200 for 1.2: it writes 950.000, or 1.2.
        among_whole = bool(((first == others[0]) & (first != 0)).any())
        grouped = dots and among_whole and bool(marked.str.endswith("0").any())
        if len(other_marks) == 1 and not (grouped and "." in other_marks):
            return self.by_mark[next(iter(other_marks))]
        if dots and not among_whole and delimiter != ";" and "," not in other_marks:
            return self.by_mark["."]
        point, comma = (self.by_mark[mark].loc[marked.index[:1]].iloc[0] for mark in ".,")
        raise InputError(
            f"{marked.index[0]}: {marked.iloc[0]!r} in the column {marked.name!r} is {point:g} "
            f'with `decimal: "."`, and {comma:g} with `decimal: ","`. Set the one that is meant.',
            ("decimal",),
        )


def read_numbers(cells: pd.Series, text: pd.Series, marks: str) -> Readings | None:
    """None if most cells are not numbers. `text` is empty for a missing value, or infinity."""
    if cells.dtype.kind in "iuf":
        return Readings(text, dict.fromkeys(marks, _finite(cells.astype("float64"))))
    # Workbooks and JSON can have real numbers among text, and those need no decimal mark.
    typed = np.zeros(len(cells), dtype=bool)
    if cells.dtype == object:
        typed = cells.map(type).isin([int, float]).to_numpy()
    codes, distinct = pd.factorize(text.mask(typed, ""))
    written = pd.Series(distinct, dtype="str")
    written = written.mask(written.str.fullmatch(NOT_FINITE), "")
    bare = written if (written.str.fullmatch(PLAIN) | (written == "")).all() else _bare(written)

    filled = (written != "").to_numpy()[codes]
    parsed = {mark: _parse(bare, mark).to_numpy()[codes] for mark in marks}
    unread = {mark: np.isnan(values) & filled for mark, values in parsed.items()}
    if complete := [mark for mark in marks if not unread[mark].any()]:
        given = text.where(typed & (text != "")).astype("float64") if typed.any() else np.nan
        by_mark = {
            mark: _finite(
                pd.Series(np.where(typed, given, parsed[mark]), text.index, name=text.name)
            )
            for mark in complete
        }
        return Readings(text, by_mark)

    numeric = written.str.fullmatch(LOOKS_NUMERIC).to_numpy()
    odd = min(unread.values(), key=np.count_nonzero)
    words = np.count_nonzero(odd & ~numeric[codes])
    if words >= filled.sum() + (typed & (text != "")).sum() - words:
        return None
    raise InputError(
        f"{text.index[odd][0]}: {text[odd].iloc[0]!r} is no number like the others in the column "
        f"{text.name!r}. Fix the cell, or set `decimal` for the decimal mark, `missing` for "
        "missing values, or `categorical` for categories."
    )


def _bare(written: pd.Series) -> pd.Series:
    """Remove the symbol or unit that the cells share, and move any minus sign to the front."""
    filled = written != ""
    bare = written if written.str.isascii().all() else written.str.normalize("NFKC")
    bare = bare.str.replace("\u2212", "-").str.replace("\u2019", "'")
    for unit in (SYMBOLS, UNIT) if filled.sum() >= FEWEST_WITH_UNIT else (SYMBOLS,):
        has = bare.str.contains(unit)
        if has.any() and len(found := bare[has].str.extract(f"({unit})")[0].unique()) == 1:
            # An amount may lack its currency, but 0.5 beside 12% could be 50%.
            currency = unit == SYMBOLS and found[0] != "%"
            if currency or has[filled].all():
                bare = bare.str.replace(rf"\s*{unit}\s*", "", regex=True)
    bare = bare.str.replace(r"^\((.*)\)$", r"-\1", regex=True)
    return bare.str.replace(r"^(.*\d)-$", r"-\1", regex=True).str.removeprefix("'")


def _parse(bare: pd.Series, mark: str) -> pd.Series:
    """NaN for a cell that is no number with this decimal mark."""
    group = "[, ']" if mark == "." else "[. ']"
    # Groups of two before the last are the Indian way: 12,34,567.
    middle = rf"(?:{group}[0-9]{{3}})*" + ("|(?:,[0-9]{2})+" if mark == "." else "")
    pattern = rf"[-+]?[1-9][0-9]{{0,2}}(?:{middle}){group}[0-9]{{3}}(?:[{mark}][0-9]*)?"
    grouped = bare.str.fullmatch(pattern)
    if grouped.any():
        bare = bare.mask(grouped, bare.str.replace(group, "", regex=True))
    if mark == ",":
        bare = bare.mask(bare.str.contains(".", regex=False), "").str.replace(",", ".")
    return bare.where(bare.str.fullmatch(PLAIN)).astype("float64[pyarrow]").astype("float64")


def _finite(numbers: pd.Series) -> pd.Series:
    numbers = numbers.mask(np.isinf(numbers))
    if len(huge := numbers[numbers.abs() > 1e100]):
        raise InputError(
            f"{huge.index[0]}: the column {numbers.name!r} holds {huge.iloc[0]}. Fix the cell."
        )
    return numbers
