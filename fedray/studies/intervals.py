"""Means with Student's 95% intervals."""

import numpy as np
import pandas as pd

from fedray.core.arrays import Array


def half_width(deviation: "pd.Series[float]", count: "pd.Series[int]") -> Array:
    """NaN for a single value, which has no spread to estimate."""
    from scipy.special import stdtrit

    counts = count.to_numpy(dtype=float)
    with np.errstate(all="ignore"):
        width: Array = stdtrit(counts - 1, 0.975) * deviation.to_numpy(dtype=float) / counts**0.5
    return width


def mean_and_interval(
    frame: pd.DataFrame, by: list[str], column: str, expected: "int | pd.Series[int]"
) -> pd.DataFrame:
    """Columns n, mean, low and high, indexed by `by`.

    A group with fewer values than `expected` has no mean: the missing ones are rarely typical.
    """
    grouped = frame.groupby(by, sort=False)[column]
    count = grouped.count()
    mean, half = grouped.mean().where(count == expected), half_width(grouped.std(), count)
    return pd.DataFrame({"n": count, "mean": mean, "low": mean - half, "high": mean + half})
