"""Encoding a column of labels as class numbers."""

import re
import unicodedata
from collections.abc import Iterable

import numpy as np
import pandas as pd

from fedray.core.arrays import Array
from fedray.core.errors import InputError

MAX_CLASSES = 1000


def encode_labels(cells: pd.Series) -> tuple[list[str], Array]:
    """Class names in sorted order (by value, if all are numbers), and each row's class."""
    classes, codes = name_classes(cells)
    column = f"the column {cells.name!r}"
    if len(classes) < 2:
        raise InputError(f"{column} has one value only, so there is nothing to learn.", ("label",))
    if len(classes) > min(MAX_CLASSES, max(10, len(cells) // 2)):
        raise InputError(
            f"{column} has {len(classes):,} different values in {len(cells):,} rows. Labels "
            f"must be classes, at most {MAX_CLASSES:,}. To predict an amount, a table takes "
            "`task: regression`.",
            ("label",),
        )
    spellings: dict[str, str] = {}
    for name in classes:
        if (other := spellings.setdefault(spelling_key(name), name)) != name:
            raise InputError(
                f"{column} has both {other!r} and {name!r}. Spell each class one way.", ("label",)
            )
    return classes, codes


def name_classes(cells: pd.Series) -> tuple[list[str], Array]:
    """1 and 1.0 are one class, but codes such as 1.1 and 1.10 are two."""
    codes, values = pd.factorize(cells, sort=True)
    if (codes < 0).any():
        raise InputError(f"row {codes.argmin() + 1} has no label.", ("label",))
    numbers = pd.to_numeric(pd.Series(values), errors="coerce")
    if numbers.notna().all():
        names = numbers.map("{:.15g}".format)
        small_whole = (numbers.astype(float) % 1 == 0) & (numbers.abs() < 1e15)
        if not (names.duplicated() & ~small_whole).any():
            merged, distinct = pd.factorize(numbers, sort=True)
            return [f"{value:.15g}" for value in distinct], merged[codes].astype(np.int64)
    return list(map(str, values)), codes.astype(np.int64)


def spelling_key(name: str) -> str:
    """The same for names that differ only in case, quotes, a full stop or what joins words."""
    key = unicodedata.normalize("NFKC", name).casefold().strip("'\" ").rstrip(".,; ")
    return re.sub(r"(?<=[^\W\d_])[\s_-]+(?=[^\W\d_])", " ", key) or name


def respelled(cells: pd.Series, known: Iterable[str]) -> pd.Series:
    """Each value that is another spelling of exactly one known name becomes that name."""

    def key(name: str) -> str:
        if re.fullmatch(r"[-+]?\d{1,15}\.?\d*", name):
            return repr(float(name))
        return spelling_key(name)

    known = set(known)
    new = [name for name in cells.unique().tolist() if name not in known]
    alike: dict[str, list[str]] = {}
    for name in known if new else ():
        alike.setdefault(key(name), []).append(name)
    names = {name: found[0] for name in new if len(found := alike.get(key(name), [])) == 1}
    return cells.mask(cells.isin(names), cells.map(names).array) if names else cells


def in_training_spelling(cells: pd.Series, given_test_rows: int) -> pd.Series:
    """A test file may write `yes.` or `Yes` where the training file has `yes`."""
    if not given_test_rows:
        return cells
    return respelled(cells, cells.iloc[:-given_test_rows].unique().tolist())
