"""Reading the cells of a CSV, JSON or Excel file. A row's index is its position in the file."""

import csv
import json
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from io import TextIOWrapper
from itertools import chain, islice
from pathlib import Path
from typing import Any

import fsspec
import numpy as np
import pandas as pd

from fedray.core.errors import InputError, suggest

DELIMITERS = ",;\t|"
HEADER_WITHIN = 50
CELLS_AT_ONCE = 200_000


@dataclass(frozen=True)
class Header:
    """What the first line of a table looks like."""

    label: str
    columns: list[str] | None
    """The names, for a file without a header."""

    def starts_table(self, cells: list[str]) -> bool:
        if self.columns:
            return len(cells) >= len(self.columns) and not any(cells[len(self.columns) :])
        names = [cell.casefold() for cell in cells if cell]
        return self.label.casefold() in names and len(names) > 1

    def not_found(self, name: str, rows: list[list[str]]) -> InputError:
        """`rows` are the first lines of the file."""
        first = max(rows, key=lambda cells: sum(map(bool, cells)), default=[])
        if self.columns:
            return InputError(
                f"`columns` has {len(self.columns)} names, but {name} has {len(first)} columns."
            )
        later = [cells for cells in rows if cells is not first and len(cells) == len(first)]
        repeated = any(a and a == b for cells in later for a, b in zip(first, cells, strict=True))
        numeric = any(re.fullmatch(r"[-+]?[\d.,]*\d", cell) for cell in first)
        hint = suggest(self.label, filter(None, first))
        if (repeated or numeric) and not hint.startswith("Did you mean"):
            hint = (
                f"The header seems to be missing: the table begins with {', '.join(first[:4])}. "
                f"List the names of its {len(first)} columns under `columns`."
            )
        return InputError(
            f"{name} has no header with the `label` column {self.label!r} in its first "
            f"{HEADER_WITHIN} lines. {hint}"
        )


@contextmanager
def _lines(path: Path, encoding: str) -> Iterator[Iterator[str]]:
    with path.open("rb") as raw:
        unpack = fsspec.compression.compr[fsspec.utils.infer_compression(path.name)]
        with TextIOWrapper(unpack(raw, mode="rb"), encoding) as text:
            first = text.readline().removeprefix("\ufeff")
            if "\0" in first:
                raise UnicodeError
            yield chain([first], text)


def read_delimited(
    path: Path, encoding: str, delimiters: str, header: Header
) -> tuple[pd.DataFrame, str]:
    """The cells as text, and the delimiter that was found."""
    with _lines(path, encoding) as lines:
        head = list(islice(lines, HEADER_WITHIN))
        start, delimiter = _find_start(head, delimiters, header, path.name)
        names = header.columns or _split(head[start], delimiter)
        records = _records(chain(head[start:], lines), start, delimiter, names, path.name)
        # In blocks, since Arrow's strings take a fraction of the memory of Python's.
        blocks = []
        while block := list(islice(records, 1 + CELLS_AT_ONCE // len(names))):
            places, rows = zip(*block, strict=True)
            cells = pd.Series(list(chain.from_iterable(rows)), dtype="str").str.strip().array
            columns = {column: cells[column :: len(names)] for column in range(len(names))}
            blocks.append(pd.DataFrame(columns, index=np.array(places)))
    if not blocks:
        return pd.DataFrame(columns=names), delimiter
    return _data_rows(pd.concat(blocks), names), delimiter


def _split(line: str, delimiter: str) -> list[str]:
    reader = csv.reader([line[:100_000]], delimiter=delimiter, skipinitialspace=True)
    return [cell.strip() for cell in next(reader, [])]


def _find_start(lines: list[str], delimiters: str, header: Header, name: str) -> tuple[int, str]:
    # A row such as 1,5;2,5 has more commas than columns, so commas are tried last.
    ordered = sorted(delimiters, key=",".__eq__) if header.columns else delimiters
    for number, line in enumerate(lines):
        for delimiter in ordered:
            if header.starts_table(_split(line, delimiter)):
                return number, delimiter
    likeliest = max(delimiters, key="".join(lines).count)
    raise header.not_found(name, [_split(line, likeliest) for line in lines])


def _records(
    lines: Iterable[str], start: int, delimiter: str, names: list[str], name: str
) -> Iterator[tuple[int, list[str]]]:
    """Each record with its line number and exactly one cell per column."""
    # pandas would fill up short lines and join lines at a stray quotation mark, silently.
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    line, width = start + 1, len(names)
    try:
        for cells in reader:
            if len(cells) == width:
                yield line, cells
            elif "".join(cells).strip():
                if "".join(cells[width:]).strip() or any(names[len(cells) :]):
                    raise InputError(
                        f"{name}, line {line} has {len(cells)} cells, but line {start + 1} has "
                        f"{width}. Fix or remove that line."
                    )
                yield line, (cells + [""] * width)[:width]
            line = start + reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{name}, line {line}: {error}. Check its quotation marks.") from error


def _data_rows(cells: pd.DataFrame, names: list[str]) -> pd.DataFrame:
    """Drop the empty rows, and every occurrence of the header."""
    empty = headers = cells
    for column, name in zip(cells, names, strict=True):
        empty, headers = empty[empty[column] == ""], headers[headers[column] == name]
        if empty.empty and headers.empty:
            break
    return cells.drop(index=empty.index.union(headers.index)).set_axis(names, axis=1)


def read_workbook(path: Path, sheet: str | None, header: Header) -> pd.DataFrame:
    """Cells keep their types. Without `sheet`, exactly one sheet must hold such a table."""
    with pd.ExcelFile(path, engine="openpyxl") as book:
        titles = list(map(str, book.sheet_names))
        if sheet is not None and sheet not in titles:
            raise InputError(f"{path.name} has no `sheet` {sheet!r}. {suggest(sheet, titles)}")
        heads: dict[str, list[list[str]]] = {}
        starts: dict[str, int] = {}
        for title in [sheet] if sheet else titles:
            rows = _sheet(book, title, HEADER_WITHIN).to_numpy().tolist()
            heads[title] = [[str(cell).strip() for cell in row] for row in rows]
            for number, row in enumerate(heads[title]):
                if header.starts_table(row):
                    starts.setdefault(title, number)
        if not starts:
            raise header.not_found(path.name, max(heads.values(), key=len))
        if len(starts) > 1:
            raise InputError(f"{path.name} has tables in {', '.join(starts)}. Name one as `sheet`.")
        [(title, start)] = starts.items()
        cells = numbered(_sheet(book, title)).iloc[start:]
    names = header.columns or heads[title][start]
    cells = cells.iloc[:, : len(names)].map(lambda x: x.strip() if isinstance(x, str) else x)
    table = _data_rows(cells if header.columns else cells.iloc[1:], names)
    return table.mask(table == "").infer_objects()


def _sheet(book: pd.ExcelFile, title: str, rows: int | None = None) -> pd.DataFrame:
    return pd.read_excel(book, title, header=None, nrows=rows, dtype=object, na_filter=False)


def read_json(path: Path, encoding: str) -> tuple[pd.DataFrame, str]:
    """JSON Lines, or one array of records. Also returns what the index counts."""
    records: dict[int, Any] = {}
    with _lines(path, encoding) as lines:
        for number, line in enumerate(lines, 1):
            try:
                if not records and re.match(r"\s*\[\s*(\{|$)", line):
                    return numbered(pd.DataFrame(json.loads(line + "".join(lines)))), "record"
                if line.strip():
                    records[number] = json.loads(line)
            except json.JSONDecodeError as error:
                place = number + min(error.lineno, error.doc.rstrip().count("\n") + 1) - 1
                raise InputError(f"{path.name}, line {place} is not JSON: {error.msg}.") from error
    kinds = {type(record) for record in records.values()}
    if kinds not in (set(), {dict}, {list}):
        raise InputError(f"each line of {path.name} should be one JSON object.")
    return pd.DataFrame(list(records.values()), index=list(records)), "line"


def numbered(table: pd.DataFrame) -> pd.DataFrame:
    return table.set_axis(range(1, len(table) + 1))
