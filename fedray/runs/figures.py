"""Figures that are read off a run's curve."""

from collections.abc import Sequence
from statistics import fmean

import pandas as pd

from fedray.core.records import RoundRecord

LAST_EVALUATIONS = 5
LAST_MEAN = "_last_mean"
WHOLE_RUN_METRICS = (
    "accuracy_mean",
    "backdoor_accuracy_mean",
    "backdoor_accuracy_peak",
    "backdoor_accuracy_unpoisoned",
    "backdoor_lifespan",
    "backdoor_still_holds",
    "best_round",
    "epsilon",
)
COSTS = ("round", "virtual_time", "bytes")


def last_mean(
    rounds: Sequence[RoundRecord], metric: str, diverged: bool, evaluations: int = LAST_EVALUATIONS
) -> float | None:
    """The mean of a complete run's last evaluations, which is less noisy than the last alone.

    A run that diverged counts with its last finite model.
    """
    if diverged or metric in WHOLE_RUN_METRICS:
        return rounds[-1].get(metric)
    # Earlier evaluations measure a model that is still learning, or not yet under attack.
    attacked = next((index for index, record in enumerate(rounds) if record["attacked"]), 0)
    counted = rounds[max(attacked, len(rounds) * 3 // 4) :]
    values = [record[metric] for record in counted if metric in record][-evaluations:]
    return fmean(values) if values and None not in values else None


def last_means(
    rounds: Sequence[RoundRecord], metrics: Sequence[str], diverged: bool
) -> dict[str, float | None]:
    return {m: last_mean(rounds, m, diverged) for m in metrics if m not in WHOLE_RUN_METRICS}


def with_costs(rounds: pd.DataFrame) -> pd.DataFrame:
    return rounds.assign(bytes=(rounds["bytes_up"] + rounds["bytes_down"]).cumsum())


def curve(rounds: pd.DataFrame, metric: str) -> pd.DataFrame:
    """Each evaluation's value, with the rounds, virtual seconds and bytes spent until then."""
    return with_costs(rounds).reindex(columns=[*COSTS, metric]).dropna().astype(float)
