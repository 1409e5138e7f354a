"""Finding what would leak a table's test labels: ids, and duplicate rows."""

import re

import numpy as np
import pandas as pd

from fedray.core.arrays import Array
from fedray.tasks.tabular.encoding import MAX_CATEGORIES, holds_numbers

# These match a column's name in lower case, with a space between its words.
ID_NAME = re.compile(
    r"(.* )?(id|uid|uuid|guid|identifier)( \d+)?|id .*|"
    r"(user|customer|client|patient|passenger|sample|record|row|subject|order|item|case)id"
)
NUMBERING_NAME = re.compile(
    r"|index|idx|row|rownames?|record|serial|key|pk|unnamed \d+|level \d+|index level \d+|"
    r"(.* )?(no|nr|num|number)|번호"
)
MEASURE_NAME = re.compile(
    r"(.* )?(age|year|month|week|day|date|hour|minute|second|time|timestamp|t|step|epoch)s?( .*)?"
)
FEWEST_COUNTED = 20
RARE = 0.1


def id_reason(cells: pd.Series, only_input: bool) -> str | None:
    """Why the column is an id, if it is one. Being unique or sorted does not make it one."""
    name = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", str(cells.name))
    name = " ".join(re.findall(r"[^\W_]+", name)).lower()
    numeric = holds_numbers(cells)
    known = cells.dropna() if numeric else cells[cells != ""]
    if len(known) < 2 or (numeric and (known % 1 != 0).any()):
        return None
    distinct = known.nunique()
    unique = distinct >= 0.99 * len(known)
    if ID_NAME.fullmatch(name) and distinct > min(MAX_CATEGORIES, len(known) / 2):
        return "it is an id"
    if not numeric or not unique or MEASURE_NAME.fullmatch(name):
        return None
    # Measurements that fill half of their range would not all be different.
    dense = len(known) >= FEWEST_COUNTED and known.max() - known.min() < 2 * len(known)
    counts_rows = dense and len(known) == len(cells) and not only_input
    if NUMBERING_NAME.fullmatch(name) or counts_rows:
        return "it numbers the rows"
    return None


def row_hashes(table: pd.DataFrame) -> Array:
    # Adding 0 makes -0.0 and 0.0 the same.
    columns = {
        place: cells.to_numpy() + 0 if holds_numbers(cells) else pd.factorize(cells)[0]
        for place, (_, cells) in enumerate(table.items())
    }
    return pd.util.hash_pandas_object(pd.DataFrame(columns), index=False).to_numpy()


def find_originals(inputs: pd.DataFrame, labels: pd.Series, always: bool = False) -> Array | None:
    """For each row the last one that it is a copy of, or itself. None if there are no copies.

    Rows with the same inputs are copies only if chance does not explain them, unless `always`.
    """
    if inputs.empty:
        return None
    # A category that occurs once is no input, so it does not tell two rows apart.
    inputs = inputs.apply(
        lambda cells: (
            cells if holds_numbers(cells) else cells.where(cells.duplicated(keep=False), "")
        )
    )
    groups, hashes = pd.factorize(row_hashes(inputs))
    if len(hashes) == len(groups):
        return None
    rows = np.arange(len(groups))
    last = pd.Series(rows).groupby(groups).transform("max").to_numpy()
    if always:
        return last
    if _few_combinations(inputs, len(hashes)):
        return None
    sizes = np.bincount(groups)[groups]
    expected = _expected_duplicates(inputs, sizes)
    rare = expected < RARE
    copies = rare & (last != rows)
    codes = pd.factorize(labels)[0]
    # Copies share their label. Rows that are equal by chance often do not.
    agreeing = np.count_nonzero(codes[copies] == codes[last[copies]])
    if agreeing <= 3 * expected[rare & (last == rows)].sum() or agreeing < 0.8 * copies.sum():
        return None
    return np.where(expected < sizes / 2, last, rows)


def _few_combinations(inputs: pd.DataFrame, distinct_rows: int) -> bool:
    """Whether a few dependent columns, such as town and postcode, force rows to repeat."""
    if inputs.shape[1] > 4 or distinct_rows > MAX_CATEGORIES // 2:
        return False
    return not any(holds_numbers(cells) and (cells % 1 > 0).any() for _, cells in inputs.items())


def _expected_duplicates(inputs: pd.DataFrame, equal_rows: Array) -> Array:
    """How many rows would equal each row if the columns were independent."""
    others = len(inputs) - equal_rows + 1
    expected: Array = others.astype(np.float64)
    for _, cells in inputs.items():
        codes = pd.factorize(cells, use_na_sentinel=False)[0]
        # The row's own copies are left out, or they would make its values look common.
        expected *= (np.bincount(codes)[codes] - equal_rows + 1) / others
    return expected
