"""A study's summary as tables, with attacks in rows and defenses in columns."""

from typing import Any

import pandas as pd

from fedray.monitor.summary import is_share
from fedray.studies.study import Study
from fedray.studies.tables import to_text

MOST_COLUMNS = 8


def legend(study: Study) -> str:
    text = "Mean ± half of the 95% interval over seeds; shares in percent."
    if (study.summary["n"] == 2).any():
        text += " Two seeds give very wide intervals; results.csv has each run."
    if "diverged" in set(study.results["status"]):
        text += " † Some runs diverged, and count with their last finite model."
    if study.summary["caveat"].notna().any():
        text += " A reason replaces a mean that would mislead; results.csv has each run's figures."
    if not study.complete:
        text += " ‡ Some runs failed or are unfinished, and are left out."
    return text


def split_axes(study: Study) -> tuple[list[str], list[str]]:
    """The axes that make rows, and those that make columns. Many defenses make rows instead."""
    across = [axis for axis in study.settings if axis.partition(".")[0] == "defense"]
    down = [axis for axis in study.settings if axis not in across]
    rows, columns = (len(study.results[axes].drop_duplicates()) for axes in (down, across))
    too_wide = across and columns > max(rows, MOST_COLUMNS)
    return (down, across) if down and not too_wide else (across, down)


def joined(row: Any, axes: list[str]) -> str:
    """Join a row's labels. Numbers are prefixed with their key."""
    return ", ".join(
        row[axis] if isinstance(row[axis], str) else f"{axis.rpartition('.')[2]}={row[axis]}"
        for axis in axes
    )


def metric_table(study: Study, metric: str, difference: bool = False) -> pd.DataFrame:
    down, across = split_axes(study)
    rows: dict[tuple[Any, ...], dict[str, str]] = {}
    for row in study.summary[study.summary["metric"] == metric].to_dict("records"):
        column = joined(row, across) or metric
        rows.setdefault(tuple(row[axis] for axis in down), {})[column] = figure_of(row, difference)
    rows = {key: cells for key, cells in rows.items() if set(cells.values()) != {"n/a"}}
    columns = [
        name
        for name in dict.fromkeys(name for cells in rows.values() for name in cells)
        if any(cells.get(name, "n/a") != "n/a" for cells in rows.values())
    ]
    body = [[*key, *(cells.get(name, "n/a") for name in columns)] for key, cells in rows.items()]
    return pd.DataFrame(body, columns=[*down, *columns], dtype=object)


def figure_of(row: Any, difference: bool = False) -> str:
    mean, high = (
        (row["difference"], row["difference_high"]) if difference else (row["mean"], row["high"])
    )
    if pd.isna(mean):
        caveat = "n/a" if pd.isna(row["caveat"]) else row["caveat"]
        return str(caveat) + " ‡" * bool(row["unfinished"])
    scale, digits = (100, 1) if is_share(row["metric"]) else (1, 3)
    form = f".{digits}f" if abs(mean) < 1e6 else ".2e"
    if row["metric"] in ("rmse", "mae") and 0 < abs(mean) < 0.1:
        form = ".2e"  # The target's units may be small.
    spread = "" if pd.isna(high) else f" ± {scale * (high - mean):{form}}"
    marks = " †" * bool(row["diverged"]) + " ‡" * bool(row["unfinished"])
    return f"{scale * mean:{'+' * difference}z{form}}{spread}{marks}"


def headline_metrics(study: Study) -> list[str]:
    own = study.cells[0]["scenario"]["evaluate"].get("metrics", {})
    details = ("detection_", "client_", "worst_", "dice_")
    shares = [name for name in study.metrics if is_share(name) and not name.startswith(details)]
    return shares + [
        name for name in study.metrics if name in ("r2", "rmse", "mae", *own) and name not in shares
    ]


def summarise_study(study: Study) -> str:
    counts = study.results["status"].value_counts()
    parts = [f"{study.name}: " + ", ".join(f"{count} {status}" for status, count in counts.items())]
    if study.stored.get("repeatable") is False:
        parts[0] += "\nIt is not repeatable: a plugin changed while some cells were still to run."
    for metric in headline_metrics(study):
        parts.append(f"{metric.replace('_', ' ')}\n{to_text(metric_table(study, metric))}")
    return "\n\n".join([*parts, f"{legend(study)}\nEvery run is in {study.path / 'results.csv'}"])
