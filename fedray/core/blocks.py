"""Work on a large matrix, a block of columns at a time.

The blocks are fixed and independent, so the number of threads does not change the result.
"""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

import numpy as np

Outcome = TypeVar("Outcome")

FEWEST_SHARED_COLUMNS = 2**19

_threads: ContextVar[int] = ContextVar("threads", default=1)


@contextmanager
def using_threads(count: int) -> Iterator[None]:
    token = _threads.set(count)
    try:
        yield
    finally:
        _threads.reset(token)


def over_blocks(work: Callable[[slice], Outcome], columns: int, block: int) -> list[Outcome]:
    def run_blocks(starts: list[int]) -> list[Outcome]:
        return [work(slice(start, start + block)) for start in starts]

    starts, count = list(range(0, columns, block)), _threads.get()
    if count == 1 or columns < FEWEST_SHARED_COLUMNS:
        return run_blocks(starts)
    shares = (part.tolist() for part in np.array_split(starts, count))
    with ThreadPoolExecutor(count) as threads:
        return [outcome for outcomes in threads.map(run_blocks, shares) for outcome in outcomes]
