"""Columns of dates become days since 1970. The whole column decides what 5/1/23 means."""

from typing import Literal, get_args

import numpy as np
import pandas as pd

from fedray.core.errors import InputError
from fedray.tasks.tabular.encoding import MAX_CATEGORIES

DateOrder = Literal["dmy", "mdy", "ymd"]

EPOCH = pd.Timestamp(0, unit="s", tz="UTC")
ISO = r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d\S*)?"
MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
TIME = r"\d\d?:\d\d.*"
BETWEEN = "[-/., 年月년월]+"
DATE = (
    rf"^(\d{{1,4}}|{MONTH}){BETWEEN}(\d\d?|{MONTH}){BETWEEN}(\d{{1,4}})[.日일]?"
    rf"(?:(?:t|,? +(?:at )?)({TIME}))?$"
)
REWRITES = {
    r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*[.,]* +": "",
    rf"({MONTH})[a-z]*": r"\1",
    r"(\d)(?:st|nd|rd|th)\b(?: of)?": r"\1",
    rf"^(\d\d?)({MONTH})(\d+)": r"\1-\2-\3",
    rf"^({MONTH} +\d+) ({TIME}) (\d{{4}})$": r"\1 \3 \2",
    # A month stands for its first day.
    r"^((?:19|20)\d\d)[-/](\d\d?)$": r"\1-\2-1",
    rf"^(\d\d?|{MONTH})[-/ ]((?:19|20)\d\d)$": r"\2-\1-1",
}
MOSTLY = 0.8
ADVICE = "or list the column under `categorical` or `ignore`."


def read_dates(text: pd.Series, preferred: DateOrder | None) -> pd.Series | None:
    """None if the column holds no dates. `text` is empty for a gap."""
    first_cells = text[text != ""].drop_duplicates()
    if first_cells.empty:
        return None
    dates = None
    if first_cells.str.fullmatch(ISO).all():
        dates = pd.to_datetime(first_cells, format="ISO8601", errors="coerce", utc=True)
    if dates is None or dates.isna().any():
        dates = _in_any_order(first_cells, preferred, text)
    if dates is None:
        return None
    days = np.append((dates - EPOCH).dt.total_seconds() / 86_400, np.nan)
    return pd.Series(days[pd.Index(first_cells).get_indexer(pd.Index(text))], text.index)


def _in_any_order(
    cells: pd.Series, preferred: DateOrder | None, column: pd.Series
) -> pd.Series | None:
    """The dates of `cells`, which are the column's different values."""
    text = cells.str.lower().reset_index(drop=True)
    if len(text) > MAX_CATEGORIES and text.str.fullmatch(TIME).all():
        text = "1970-01-01 " + text
    for pattern, replacement in REWRITES.items():
        text = text.str.replace(pattern, replacement, regex=True)

    def mostly(chosen: pd.Series) -> bool:
        return bool(column.isin(cells[chosen.to_numpy()]).sum() >= MOSTLY * (column != "").sum())

    if not mostly(text.str.fullmatch(DATE)):
        return None
    fields = text.str.extract(DATE).fillna("")
    times = _times(fields[3])
    readings = {order: _parse(fields, order) + times for order in get_args(DateOrder)}
    if complete := {order: parsed for order, parsed in readings.items() if parsed.notna().all()}:
        return complete[preferred] if preferred in complete else _only(complete, cells)
    # Four digits in the form of a date are a year; shorter codes such as 1.2.40 may be anything.
    readable = pd.DataFrame(readings).notna().any(axis=1)
    with_year = cells.str.fullmatch(r"(?:\d\d?\D){2}\d{4}|\d{4}(?:\D\d\d?){2}").to_numpy(bool)
    if not mostly(readable | with_year):
        return None
    odd = cells[
        min((parsed.isna().to_numpy() for parsed in readings.values()), key=np.count_nonzero)
    ]
    raise InputError(
        f"{odd.index[0]}: {odd.iloc[0]!r} is no date like the others in the column "
        f"{cells.name!r}. Fix the cell, list its text under `missing`, {ADVICE}"
    )


def _times(text: pd.Series) -> pd.Series:
    codes, distinct = pd.factorize(text)
    timestamps = "1970-01-01 " + distinct.str.upper()
    moments = pd.to_datetime(timestamps.str.strip(), format="mixed", errors="coerce", utc=True)
    return pd.Series((moments - EPOCH).as_unit("us")[codes])


def _parse(fields: pd.DataFrame, order: str) -> pd.Series:
    """A year of four digits in front, or a month's name, settles a cell whatever the order."""
    codes, joined = pd.factorize(fields[0] + "-" + fields[1] + "-" + fields[2])
    short = "-".join(f"%{letter}" for letter in order)
    named = "%y-%b-%d" if order == "ymd" else "%d-%b-%y"
    long = ["%Y-%m-%d", "%Y-%b-%d", "%d-%b-%Y", "%b-%d-%Y"]
    long += [short.replace("y", "Y")] * (order != "ymd")

    def first_fitting(formats: list[str]) -> pd.Series:
        dates = [pd.to_datetime(joined, format=f, errors="coerce", utc=True) for f in formats]
        return pd.DataFrame({i: parsed.as_unit("us") for i, parsed in enumerate(dates)}).bfill(
            axis=1
        )[0]

    dates = first_fitting(long).fillna(_in_one_span(first_fitting([short, named, "%b-%d-%y"])))
    return pd.Series(dates.array[codes])


def _in_one_span(dates: pd.Series) -> pd.Series:
    """Two-digit years are read as 1969 to 2068, which would split a column of 1950 to 1990."""
    years = np.unique(dates.dt.year.dropna())
    if len(years) < 2 or np.diff(years).max() <= 100 - np.ptp(years):
        return dates
    late = dates.dt.year > years[np.diff(years).argmax()]
    return dates.mask(late, dates - pd.DateOffset(years=100))


def _only(readings: dict[str, pd.Series], cells: pd.Series) -> pd.Series:
    """The one reading that the column allows."""
    # 31/01/23 could be in 2031. But no data spans 25 years on a few days of the month.
    likely = {
        order: parsed
        for order, parsed in readings.items()
        if parsed.dt.year.nunique() < max(25, 2 * parsed.dt.day.nunique())
    }
    (order, first), *others = (likely or readings).items()
    for other_order, other in others:
        if (differs := (first != other).to_numpy()).any():
            raise InputError(
                f"{cells.index[differs][0]}: {cells[differs].iloc[0]!r} in the column "
                f"{cells.name!r} is {first[differs].iloc[0]:%Y-%m-%d} with `date_order: {order}`, "
                f"and {other[differs].iloc[0]:%Y-%m-%d} with `date_order: {other_order}`. Set the "
                f"one that is meant, {ADVICE}",
                ("date_order",),
            )
    return first
