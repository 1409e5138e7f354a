"""From a column of labels to class numbers."""

import numpy as np
import pandas as pd

from fedray.core.arrays import Array
from fedray.core.errors import InputError

MAX_CLASSES = 1000


def encode_labels(cells: pd.Series) -> tuple[list[str], Array]:
    """Class names in sorted order (by value, if all are numbers), and each row's class."""
    numbers = pd.to_numeric(cells, errors="coerce")
    if numbers.notna().all():
        codes, values = pd.factorize(numbers, sort=True)
        classes = [f"{value:.15g}" for value in values]
    else:
        codes, values = pd.factorize(cells, sort=True)
        classes = list(map(str, values))

    column = f"the column {cells.name!r}"
    if len(classes) < 2:
        raise InputError(f"{column} has one value only, so there is nothing to learn.", ("label",))
    if len(classes) > min(MAX_CLASSES, max(10, len(cells) // 2)):
        raise InputError(
            f"{column} has {len(classes):,} different values in {len(cells):,} rows. Labels "
            f"must be classes, at most {MAX_CLASSES:,}; fedray does no regression.",
            ("label",),
        )
    spellings: dict[str, str] = {}
    for name in classes:
        if spellings.setdefault(name.casefold(), name) != name:
            raise InputError(
                f"{column} has both {spellings[name.casefold()]!r} and {name!r}. "
                "Spell each class one way.",
                ("label",),
            )
    return classes, codes.astype(np.int64)
