"""A column of lists becomes several columns of numbers."""

import ast
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from fedray.core.errors import InputError
from fedray.tasks.tabular.encoding import common_categories
from fedray.tasks.tabular.numbers import PLAIN

LISTS = (list, tuple, np.ndarray)
NUMBER = rf"(?:{PLAIN}|-?inf|-?infinity|nan|null|none)"
NUMBERS = rf"[\[\s]*(?:{NUMBER}(?:[\[\]\s,;]+{NUMBER})*)?[\]\s,]*"
OF_NUMBERS = rf"(?i:\[{NUMBERS}\]|\({NUMBERS}\)|\{{{NUMBERS}\}})"
OF_WORDS = r"""\[\s*(?:['"].*['"]\s*)?\]"""


def read_lists(cells: pd.Series, missing: list[str]) -> dict[str, pd.Series] | None:
    """`x[0]`, `x[1]` ... for lists of numbers, and `x[red]` ... as 0 or 1 for lists of words.

    None if the column holds no lists, whether real ones or written out as text.
    """
    if cells.dtype.kind != "O":
        return None
    if cells.dtype == object and any(isinstance(cell, LISTS) for cell in cells):
        lists = [_items(cell, missing) for cell in cells]
    else:
        text = cells.astype("str").fillna("")
        text = text.mask(text.isin(missing), "")
        written = text[text != ""]
        if written.empty or not written.iloc[0].startswith(("[", "(", "{")):
            return None
        # Accountants write -3 as (3).
        of_numbers = written.str.fullmatch(OF_NUMBERS).all() and not (
            written.str.fullmatch(r"\(\S*\)").all()
        )
        if not of_numbers and not written.str.fullmatch(OF_WORDS).all():
            return None
        lists = [_items(cell, missing) for cell in text]
    try:
        vectors = [
            None if values is None else np.array(values, dtype=np.float64) for values in lists
        ]
    except (TypeError, ValueError):
        return _word_columns(cells, lists)
    return _number_columns(cells, vectors)


def _items(cell: Any, missing: list[str]) -> list[Any] | None:
    if isinstance(cell, LISTS):
        if len(cell) and isinstance(cell[0], LISTS):
            return [item for part in cell for item in _items(part, missing) or [None]]
        return list(cell)
    if pd.isna(cell) or cell in ("", *missing):
        return None
    if "'" in (text := str(cell)) or '"' in text:
        with suppress(ValueError, SyntaxError):
            return list(ast.literal_eval(text))
        return [text]
    words = text.translate(str.maketrans("[](){},;", " " * 8)).split()
    return [None if word.lower() in ("null", "none") else word for word in words]


def _number_columns(cells: pd.Series, vectors: list[Any]) -> dict[str, pd.Series]:
    sizes = np.array([0 if vector is None else len(vector) for vector in vectors])
    usual = np.bincount(sizes[sizes > 0], minlength=1).argmax()
    if len(odd := np.flatnonzero((sizes > 0) & (sizes != usual))):
        raise InputError(
            f"{cells.index[odd[0]]}: the list in the column {cells.name!r} has {sizes[odd[0]]} "
            f"numbers, and most have {usual}. Give all one length, or list the column under "
            "`categorical` or `ignore`."
        )
    gap = np.full(usual, np.nan)
    matrix = np.stack(
        [values if size else gap for values, size in zip(vectors, sizes, strict=True)]
    )
    matrix[np.isinf(matrix)] = np.nan
    return {f"{cells.name}[{i}]": pd.Series(matrix[:, i], cells.index) for i in range(usual)}


def _word_columns(cells: pd.Series, lists: list[Any]) -> dict[str, pd.Series]:
    words = pd.Series(lists).explode().dropna().astype("str")
    if (pd.to_numeric(words, errors="coerce").notna()).mean() > 0.5:
        odd = words[pd.to_numeric(words, errors="coerce").isna()]
        raise InputError(
            f"{cells.index[odd.index[0]]}: the list in the column {cells.name!r} has "
            f"{odd.iloc[0]!r} among its numbers. Fix it, or list the column under `ignore`."
        )
    rows = np.arange(len(cells))
    return {
        f"{cells.name}[{word}]": pd.Series(
            np.isin(rows, words.index[words == word]), cells.index, dtype="float64"
        )
        for word in common_categories(words)
    }
