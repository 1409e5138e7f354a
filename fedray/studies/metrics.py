"""What tables need to know of a metric: its range, its better direction and its digits."""

from math import inf

from fedray.config.search import favours_attacker
from fedray.monitor.summary import is_share
from fedray.runs.figures import COSTS, LAST_MEAN

NON_NEGATIVE = (
    "loss",
    "perplexity",
    "rmse",
    "mae",
    "backdoor_lifespan",
    "epsilon",
    "best_round",
    *COSTS,
)
LOW_IS_GOOD = ("epsilon", "detection_false_positive_rate", "rejection_rate", *COSTS)
HIGH_IS_GOOD = ("accuracy", "dice", "precision", "recall", "auc", "r2")


def bounds(metric: str) -> tuple[float, float]:
    """The values that it can take. A user's own metric has no bounds, unless it is a share."""
    metric = metric.removesuffix(LAST_MEAN)
    if metric.endswith("accuracy_gain"):
        return -1, 1
    if is_share(metric) or metric.startswith(("detection_", "personal_", "backdoor_still")):
        return 0, 1
    return (0, inf) if metric in NON_NEGATIVE else (-inf, 1 if metric == "r2" else inf)


def better(metric: str) -> int:
    """1 if the defender wants it high, -1 if low, and 0 if that is unknown."""
    metric = metric.removesuffix(LAST_MEAN)
    if favours_attacker(metric) or metric in LOW_IS_GOOD or metric.endswith(("_std", "_spread")):
        return -1
    return int(any(word in metric.split("_") for word in HIGH_IS_GOOD))


def scale_and_form(metric: str, value: float) -> tuple[float, str]:
    """The factor and the format for a figure of about this size."""
    metric = metric.removesuffix(LAST_MEAN)
    if is_share(metric):
        return 100, ".1f"
    if metric == "bytes":
        return 1e-6, ".0f" if value >= 1e8 else ".2f"
    # The target's units may be small.
    if abs(value) >= 1e6 or (metric in ("rmse", "mae") and 0 < abs(value) < 0.1):
        return 1, ".2e"
    return 1, ".1f" if metric in (*COSTS, "backdoor_lifespan", "best_round") else ".3f"
