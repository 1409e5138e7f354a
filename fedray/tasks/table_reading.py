"""Reading a user's table from a file or a hub, before its columns have a meaning."""

import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

import pandas as pd
from pydantic import Field

from fedray.core.errors import UNREADABLE, InputError, suggest, under
from fedray.core.settings import FilePath
from fedray.tasks import table_files
from fedray.tasks.hub import class_names, hub_splits
from fedray.tasks.sources import UserData
from fedray.tasks.table_files import numbered

SAME_ROWS = "holds the same rows as `path`. Remove the key, and a share of the rows is held out."


@dataclass
class RawTable:
    table: pd.DataFrame
    """Each row's index is its location in the file, for error messages."""
    given_test_rows: int = 0
    """This many rows at the end are the data's own test rows."""
    delimiter: str | None = None
    left_out: dict[str, str] = field(default_factory=dict)


class TableData(UserData):
    """Data that comes as a table."""

    test_path: FilePath | None = None
    """A second file that holds the test rows. Files are CSV, TSV, JSON Lines, Parquet or .xlsx."""
    label: str = "label"
    """The column to predict."""
    columns: Annotated[list[str], Field(min_length=2)] | None = None
    """The names of all columns in order, for a file without a header."""
    sheet: str | None = None
    """A workbook's sheet; by default the only one that has the `label` column."""
    encoding: str = "utf-8"
    delimiter: Annotated[str, Field(min_length=1, max_length=1)] | None = None
    """By default the comma, semicolon, tab or bar that sets `label` apart in the header."""

    def read(self, named: Iterable[str | None] = ()) -> RawTable:
        """Columns that differ from one of `named` only in case get that name."""
        names = [self.label, *filter(None, named)]
        with under("path" if self.path else "hub"):
            train, test = (self._file(Path(self.path), names), None) if self.path else self._hub()
        with under("test_path"):
            if self.test_path:
                test = self._file(Path(self.test_path), train.table.columns)
            if test is None:
                return train
            if odd := sorted(set(train.table.columns) ^ set(test.table.columns)):
                raise InputError(f"only one of training and test rows has the column {odd[0]!r}.")
            if self.path and self.test_path and Path(self.path).samefile(self.test_path):
                raise InputError(SAME_ROWS)
        both = pd.concat([train.table, test.table])
        return RawTable(both, len(test.table), train.delimiter, train.left_out)

    def _file(self, path: Path, names: Iterable[str]) -> RawTable:
        suffixes = {suffix.lower() for suffix in path.suffixes[-2:]}
        header = table_files.Header(self.label, self.columns)
        unit, delimiter = "row", None
        try:
            if suffixes & {".xls", ".xlsb", ".ods"} and not suffixes & {".csv", ".tsv", ".txt"}:
                raise InputError(f"{path.name} is a workbook. Save it as .xlsx or CSV.")
            if path.suffix.lower() in (".xlsx", ".xlsm"):
                table = table_files.read_workbook(path, self.sheet, header)
            elif path.suffix.lower() in (".parquet", ".pq"):
                table = numbered(pd.read_parquet(path))
            elif suffixes & {".jsonl", ".ndjson", ".json"} and ".csv" not in suffixes:
                table, unit = table_files.read_json(path, self.encoding)
            else:
                delimiters, unit = self.delimiter or table_files.DELIMITERS, "line"
                table, delimiter = table_files.read_delimited(
                    path, self.encoding, delimiters, header
                )
        except InputError:
            raise
        except UnicodeError as error:
            raise InputError(
                f"{path.name} is not {self.encoding} text. Save it as UTF-8, or name its "
                "`encoding`, such as cp1252 or utf-16."
            ) from error
        except FileNotFoundError as error:
            raise InputError(f"there is no file {path}.") from error
        except (*UNREADABLE, ValueError, LookupError, SyntaxError) as error:
            raise InputError(f"can't read {path}: {error}") from error
        if self.columns and not set(self.columns) <= set(table.columns):
            if len(self.columns) != table.shape[1]:
                raise header.not_found(path.name, [list(map(str, table.columns))])
            table = table.set_axis(self.columns, axis=1)
        raw = self._tidy(table, f"{path.name}, {unit}", names)
        raw.delimiter = delimiter
        return raw

    def _hub(self) -> tuple[RawTable, RawTable | None]:
        tables = {}
        for name, split in hub_splits(str(self.hub), self.subset).items():
            frame = numbered(split.to_pandas())
            for column, feature in split.features.items():
                if names := class_names(feature):
                    frame[column] = frame[column].map(names)
            tables[name] = self._tidy(frame, f"split {name}, row", [self.label])
        test = tables.get("test")
        unlabelled = test is None or test.table[self.label].isna().all()
        return tables["train"], None if unlabelled else test

    def _tidy(self, table: pd.DataFrame, place: str, wanted: Iterable[str]) -> RawTable:
        if table.empty:
            raise InputError("the table has no rows.")
        table = _unnested(table)
        names = [unicodedata.normalize("NFC", str(name)).strip() for name in table.columns]
        spelled = {name.casefold(): name for name in wanted if name not in names}
        table.columns = pd.Index([spelled.get(name.casefold(), name) for name in names])
        left_out = {}
        for position, (name, column) in enumerate(table.items(), 1):
            if name or (cells := as_text(column)).eq("").all():
                continue
            if position > 1 and not (cells.is_unique and cells.str.isdigit().all()):
                raise InputError(f"column {position} has values, but no name in the header.")
            if not (cells.is_unique or cells.str.isdigit().all()):
                raise InputError("column 1 has values, but no name in the header.")
            left_out[f"column {position}"] = "it has no name, and numbers or names the rows"
        table = table.loc[:, table.columns != ""]
        if table.columns.has_duplicates:
            twice = table.columns[table.columns.duplicated()][0]
            raise InputError(f"two columns are named {twice!r}. Rename one.")
        if self.label not in table:
            hint = suggest(self.label, table.columns)
            raise InputError(f"there is no `label` column {self.label!r}. {hint}")
        return RawTable(table.set_axis(f"{place} " + table.index.astype(str)), left_out=left_out)


def _unnested(table: pd.DataFrame) -> pd.DataFrame:
    """A column `a` of objects such as {"b": 1} becomes the columns `a.b` and so on."""
    for name, cells in list(table.items()):
        if cells.dtype == object and set(map(type, cells.dropna())) == {dict}:
            parts = pd.json_normalize([cell if isinstance(cell, dict) else {} for cell in cells])
            table = table.drop(columns=name).join(
                parts.add_prefix(f"{name}.").set_axis(table.index)
            )
    return table


def as_text(cells: pd.Series) -> pd.Series:
    """Stripped, in Unicode's composed form, and empty for a missing cell."""
    if cells.dtype.kind == "f":
        # Whole numbers become floats in a column that has a gap.
        return cells.astype("str").fillna("").str.removesuffix(".0")
    text = cells.astype("str").fillna("").str.strip()
    foreign = ~text.str.isascii()
    if not foreign.any():
        return text
    composed = {cell: unicodedata.normalize("NFC", cell) for cell in text[foreign].unique()}
    return text.mask(foreign, text.map(composed).array)
