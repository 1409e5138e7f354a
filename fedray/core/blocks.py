"""Work on a large matrix, a block of columns at a time.

The blocks are fixed and independent, so the number of threads does not change the result.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numpy as np

Outcome = TypeVar("Outcome")

FEWEST_SHARED_COLUMNS = 2**19

_helpers: ThreadPoolExecutor | None = None
_count = 1


def use_helpers(count: int) -> None:
    """Use `count` threads. A round can't begin until the last one has been aggregated."""
    global _helpers, _count
    _helpers, _count = ThreadPoolExecutor(count) if count > 1 else None, count


def over_blocks(work: Callable[[slice], Outcome], columns: int, block: int) -> list[Outcome]:
    def run_blocks(starts: list[int]) -> list[Outcome]:
        return [work(slice(start, start + block)) for start in starts]

    starts = list(range(0, columns, block))
    if _helpers is None or columns < FEWEST_SHARED_COLUMNS:
        return run_blocks(starts)
    shares = (part.tolist() for part in np.array_split(starts, _count))
    return [outcome for outcomes in _helpers.map(run_blocks, shares) for outcome in outcomes]
