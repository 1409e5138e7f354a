"""A finished run's value in a search."""

from statistics import fmean

from fedray.runs.reader import Run

WHOLE_RUN_METRICS = (
    "accuracy_mean",
    "backdoor_accuracy_mean",
    "backdoor_accuracy_peak",
    "backdoor_lifespan",
)


def run_value(run: Run, metric: str, evaluations: int) -> float | None:
    """The mean of the last evaluations, which is less noisy than the last one alone.

    It is None if the run failed. A run that diverged counts with its last finite model.
    """
    final = run.final.get(metric) if run.complete else None
    if final is None or run.status == "diverged" or metric in WHOLE_RUN_METRICS:
        return final
    rounds = run.rounds
    # Earlier evaluations measure a model that is still learning, or not yet under attack.
    counts = rounds["round"] > 0.75 * len(rounds)
    if was_attacked(run):
        counts &= rounds["attacked"].cumsum() > 0
    return fmean(rounds[metric][counts].dropna().tail(evaluations))


def was_attacked(run: Run) -> bool:
    return bool(run.rounds["attacked"].any())
