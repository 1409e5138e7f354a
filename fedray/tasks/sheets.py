"""Reading a user's table from a file or a hub, before its columns have a meaning."""

import csv
import io
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Annotated

import fsspec
import pandas as pd
from pydantic import Field

from fedray.core.errors import UNREADABLE, InputError, suggest, under
from fedray.core.settings import FilePath
from fedray.tasks.hub import class_names, hub_splits
from fedray.tasks.sources import OwnData

DELIMITERS = ",;\t|"
HEADER_WITHIN = 50


class SheetData(OwnData):
    """Data that comes as a table. Each row's index says where it stands, for messages."""

    test_path: FilePath | None = None
    """A second file that holds the test rows. Files are CSV, TSV, JSON Lines or Parquet."""
    label: str = "label"
    """The column to predict."""
    encoding: str = "utf-8"
    delimiter: Annotated[str, Field(min_length=1, max_length=1)] | None = None
    """By default the comma, semicolon, tab or bar that sets `label` apart in the header."""

    def read(self) -> tuple[pd.DataFrame, int]:
        """All rows, and how many at the end are the data's own test rows."""
        with under("path" if self.path else "hub"):
            train, test = (self._file(Path(self.path)), None) if self.path else self._hub()
        with under("test_path"):
            test = self._file(Path(self.test_path)) if self.test_path else test
            if test is None:
                return train, 0
            if odd := sorted(set(train.columns) ^ set(test.columns)):
                raise InputError(f"only one of training and test rows has the column {odd[0]!r}.")
        return pd.concat([train, test]), len(test)

    def _file(self, path: Path) -> pd.DataFrame:
        if path.suffix.lower() in (".xlsx", ".xls", ".ods"):
            raise InputError(f"{path.name} is a workbook. Save its sheet as CSV.")
        try:
            if path.suffix.lower() in (".parquet", ".pq"):
                return self._tidy(_numbered(pd.read_parquet(path)), f"{path.name}, row")
            if ".jsonl" in path.suffixes:
                table = pd.read_json(path, lines=True, dtype=False, encoding="utf-8-sig")
                return self._tidy(_numbered(table), f"{path.name}, row")
            return self._tidy(self._delimited(path), f"{path.name}, line")
        except InputError:
            raise
        except UnicodeError as error:
            raise InputError(
                f"{path.name} is not {self.encoding} text. Save it as UTF-8, or name its "
                "`encoding`, such as cp1252 or utf-16."
            ) from error
        except FileNotFoundError as error:
            raise InputError(f"there is no file {path}.") from error
        except (*UNREADABLE, ValueError, LookupError) as error:
            raise InputError(f"can't read {path}: {error}") from error

    def _delimited(self, path: Path) -> pd.DataFrame:
        with path.open("rb") as raw:
            compression = fsspec.utils.infer_compression(path.name)
            text = fsspec.compression.compr[compression](raw, mode="rb").read()
        text = text.decode(self.encoding).removeprefix("\ufeff")
        if "\0" in text:
            raise UnicodeError
        lines = io.StringIO(text, newline=None).readlines()
        start, delimiter = self._find_header(lines, path.name)
        records = _records(lines, start, delimiter, path.name)
        _, header = next(records)
        rows = {}
        for line, cells in records:
            if any(cells[len(header) :]) or any(header[len(cells) :]):
                raise InputError(
                    f"{path.name}, line {line} has {len(cells)} cells, but the header in line "
                    f"{start + 1} has {len(header)}. Mend or remove that line."
                )
            rows[line] = (cells + [""] * len(header))[: len(header)]
        return pd.DataFrame(list(rows.values()), index=list(rows), columns=header, dtype="str")

    def _find_header(self, lines: list[str], name: str) -> tuple[int, str]:
        """The header is the first line that names the label beside another column."""
        widest: list[str] = []
        for number, line in enumerate(islice(lines, HEADER_WITHIN)):
            for delimiter in self.delimiter or DELIMITERS:
                reader = csv.reader([line[:100_000]], delimiter=delimiter, skipinitialspace=True)
                cells = [cell.strip() for cell in next(reader, []) if cell.strip()]
                if self.label in cells and len(cells) > 1:
                    return number, delimiter
                widest = max(widest, cells, key=len)
        raise InputError(
            f"{name} has no header with the `label` column {self.label!r} in its first "
            f"{HEADER_WITHIN} lines. {suggest(self.label, widest)}"
        )

    def _hub(self) -> tuple[pd.DataFrame, pd.DataFrame | None]:
        frames = {}
        for name, split in hub_splits(str(self.hub), self.subset).items():
            frame = _numbered(split.to_pandas())
            for column, feature in split.features.items():
                if names := class_names(feature):
                    frame[column] = frame[column].map(names)
            frames[name] = self._tidy(frame, f"split {name}, row")
        test = frames.get("test")
        return frames["train"], None if test is None or test[self.label].isna().all() else test

    def _tidy(self, table: pd.DataFrame, place: str) -> pd.DataFrame:
        table.columns = pd.Index([str(name).strip() for name in table.columns])
        for position, (name, column) in enumerate(table.items()):
            cells = [] if name else column.tolist()
            row_numbers = all(map(str.isdigit, map(str, cells))) and len(set(cells)) == len(cells)
            if any(cells) and not row_numbers:
                raise InputError(f"column {position + 1} has values, but no name in the header.")
        table = table.loc[:, table.columns != ""]
        if table.columns.has_duplicates:
            twice = table.columns[table.columns.duplicated()][0]
            raise InputError(f"two columns are named {twice!r}. Rename one.")
        if self.label not in table:
            hint = suggest(self.label, table.columns)
            raise InputError(f"there is no `label` column {self.label!r}. {hint}")
        if table.empty:
            raise InputError("the table has no rows.")
        return table.set_axis(f"{place} " + table.index.astype(str))


def _numbered(table: pd.DataFrame) -> pd.DataFrame:
    return table.set_axis(range(1, len(table) + 1))


def _records(
    lines: list[str], start: int, delimiter: str, name: str
) -> Iterator[tuple[int, list[str]]]:
    """The header and the rows with their line numbers, without empty rows and repeated headers."""
    reader = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True, strict=True)
    header, line = None, start + 1
    try:
        for record in reader:
            cells = [cell.strip() for cell in record]
            if any(cells) and cells != header:
                yield line, cells
            header, line = header or cells, start + reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{name}, line {line}: {error}. Check its quotation marks.") from error
