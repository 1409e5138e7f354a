"""The report on a study."""

from typing import Any

import pandas as pd
from matplotlib.lines import Line2D
from matplotlib.ticker import PercentFormatter

from fedray.config.writing import to_yaml
from fedray.studies.intervals import mean_and_interval
from fedray.studies.overview import (
    figure_of,
    headline_metrics,
    joined,
    legend,
    metric_table,
    split_axes,
)
from fedray.studies.report import parts
from fedray.studies.report.parts import COLOURS, Page, Part, words
from fedray.studies.report.slices import panels_of, slices
from fedray.studies.study import Study

MOST_PANELS = 24
MOST_POINTS = 200
MARKERS = "osD^vP*X"
CURVES = ("accuracy", "balanced_accuracy", "backdoor_accuracy", "dice", "r2", "rmse")


def study_page(study: Study) -> Page:
    headline = headline_metrics(study)
    found: list[Part] = []
    for metric in headline:
        found.append(_table(study, metric, note="" if found else legend(study)))
        differences = metric_table(study, metric, difference=True)
        if metric == headline[0] and len(differences):
            title = f"{parts.heading(metric)}: difference from the clean twin"
            note = "Paired by seed with the run that differs only in having no attack."
            found.append(parts.table_part(f"{metric}-difference", title, differences, note))
    found += [_curves(study, metric) for metric in CURVES if metric in study.rounds]
    if "dice" in study.metrics:
        found += _slices(study)
    if trade_off := _trade_off(study):
        found.append(trade_off)
    found += [
        _table(study, metric)
        for metric in study.metrics
        if metric not in headline
        and metric.startswith(("worst_", "backdoor_", "detection_", "dice_"))
    ]

    if any(metric.startswith("client_") for metric in study.metrics):
        found.append(parts.table_part("clients", "Each honest client", _clients(study)))

    results = study.results
    unfinished = results[results["status"] != "finished"]
    if len(unfinished):
        table = unfinished[[*study.axes, "status", "rounds_done", "reason"]].fillna("")
        found.append(parts.table_part("unfinished", "Runs that did not finish", table))
    counts = ", ".join(f"{n:,} {status}" for status, n in results["status"].value_counts().items())
    subtitle = f"{len(results):,} runs over {', '.join(study.axes)}: {counts}."
    scenario = to_yaml(study.cells[0]["scenario"])
    return Page(study.name, subtitle, found, "The first cell's scenario", scenario)


def _table(study: Study, metric: str, note: str = "") -> Part:
    if metric == "backdoor_lifespan":
        note = "In rounds. It is only a lower bound where the backdoor still holds at the end."
    return parts.table_part(metric, parts.heading(metric), metric_table(study, metric), note)


def _slices(study: Study) -> list[Part]:
    """The slices of the first run that has the most panels."""
    ended = [(run, cell) for run, cell in zip(study.runs, study.cells, strict=True) if run]
    run, cell = max(ended, key=lambda pair: len(panels_of(pair[0])))
    return (
        [slices(run, f"Slices of {joined(cell['labels'], study.axes)}")] if panels_of(run) else []
    )


def _clients(study: Study) -> pd.DataFrame:
    rows: dict[tuple[str, str], dict[str, str]] = {}
    for row in study.summary.to_dict("records"):
        if row["metric"].startswith("client_"):
            _, client, metric = row["metric"].split("_", 2)
            rows.setdefault((joined(row, study.settings), client), {})[words(metric)] = figure_of(
                row
            )
    return pd.DataFrame(
        [{"setting": key[0], "client": key[1]} | row for key, row in rows.items()]
    ).fillna("")


def _styles(names: list[str]) -> dict[str, dict[str, Any]]:
    dashes = ["-", "--", ":", "-."]
    return {
        name: {
            "color": COLOURS[index % len(COLOURS)],
            "linestyle": dashes[index // len(COLOURS) % len(dashes)],
        }
        for index, name in enumerate(dict.fromkeys(names))
    }


def _curves(study: Study, metric: str) -> Part:
    down, across = split_axes(study)
    panel_axes, line_axes = (down, across) if across else (down[:-1], down[-1:])
    curves: dict[tuple[str, str], list[pd.Series]] = {}
    with_caveat = set()
    for cell, run in zip(study.cells, study.runs, strict=True):
        if run and metric in run.rounds:
            key = joined(cell["labels"], panel_axes), joined(cell["labels"], line_axes)
            if run.summary["caveat"]:
                with_caveat.add(key)
            curve = run.rounds.set_index("round")[metric].dropna()
            if run.status == "diverged":
                # As in the tables, it stays at its last finite model.
                every, last = cell["scenario"]["evaluate"]["every"], cell["scenario"]["rounds"]
                curve = curve.reindex(sorted({*range(every, last, every), last}), method="ffill")
            curves.setdefault(key, []).append(curve)

    titles = list(dict.fromkeys(title for title, _ in curves))
    styles, shown = _styles([line for _, line in curves]), titles[:MOST_PANELS]
    columns = 2 if len(shown) == 4 else 5 if len(shown) > 12 else min(3, len(shown))
    rows, height = -(-len(shown) // columns), 1.6 if columns == 5 else 2.2
    figure, panels = parts.new_figure(0.9 + height * rows, columns, rows, sharey=True)
    # Next-token accuracy would fill only the lowest part of a full scale.
    top = 1.0 if metric == "backdoor_accuracy" else min(1.0, 1.5 * study.rounds[metric].max())
    limits = -0.02 * top, 1.02 * top or 1.0
    for panel in panels[len(shown) :]:
        panel.set_visible(False)
    for (title, line), seeds in curves.items():
        if title not in shown:
            continue
        frame = pd.concat(seeds).rename("value").rename_axis("round").reset_index()
        band = mean_and_interval(frame, ["round"], "value", len(seeds)).sort_index()
        band = band.iloc[:0] if (title, line) in with_caveat else band
        band = band.iloc[:: -(1 + len(band) // MOST_POINTS)]
        panel, colour = panels[shown.index(title)], styles[line]["color"]
        marker = "o" if len(band) < 12 else None
        panel.plot(band.index, band["mean"], marker=marker, markersize=3, **styles[line])
        panel.fill_between(band.index, band["low"], band["high"], color=colour, alpha=0.13, lw=0)
        panel.set(title=parts.shortened(title, 144 // columns), xlabel="round", ylim=limits)
        parts.whole_ticks(panel)
        parts.label_metric(panel, metric)
    parts.fit_regression_axis(panels[0], metric, study.rounds[metric])
    parts.add_legend(figure, {name: Line2D([], [], **s) for name, s in styles.items() if name})
    note = f"The mean over seeds with its 95% interval. {parts.AXIS_NOTES.get(metric, '')}".strip()
    if with_caveat:
        note += " A setting whose attack never acted, or whose rule mostly never ran, is not drawn."
    if len(titles) > MOST_PANELS:
        note += f" The first {MOST_PANELS} of {len(titles)} settings are shown."
    return parts.figure_part(f"{metric}-curves", f"{parts.heading(metric)} by round", figure, note)


def _trade_off(study: Study) -> Part | None:
    summary = study.summary
    points = summary[summary["metric"] == "accuracy"].reset_index(drop=True)
    if "backdoor_accuracy" in study.metrics:
        success = summary[summary["metric"] == "backdoor_accuracy"].reset_index(drop=True)
        points = points.assign(x=points["mean"], y=success["mean"])
        labels = "accuracy", "backdoor accuracy"
    elif len(points) and points["difference"].notna().any():
        points = points.assign(x=points["mean"] - points["difference"], y=-points["difference"])
        labels = "accuracy with no attack", "accuracy lost to the attack"
    else:
        return None

    down, across = split_axes(study)
    rows = points.dropna(subset=["x", "y"]).to_dict("records")
    styles = _styles([joined(row, across or down) for row in rows])
    shapes = list(dict.fromkeys(joined(row, down) for row in rows)) if across else []
    markers = {name: MARKERS[index % len(MARKERS)] for index, name in enumerate(shapes)}
    figure, [panel] = parts.new_figure(3.8)
    for row in rows:
        colour, marker = (
            styles[joined(row, across or down)]["color"],
            markers.get(joined(row, down)),
        )
        panel.scatter(
            row["x"], row["y"], edgecolor=colour, facecolor="none", marker=marker, s=70, lw=1.5
        )
    panel.set(xlabel=labels[0], ylabel=labels[1])
    panel.xaxis.set_major_formatter(PercentFormatter(1))
    parts.label_metric(panel, "accuracy")
    handles = {name: Line2D([], [], color=s["color"], lw=6) for name, s in styles.items()}
    handles |= {
        f"{name} ": Line2D([], [], color="#555", marker=m, mfc="none", lw=0)
        for name, m in markers.items()
    }
    parts.add_legend(figure, handles)
    note = "Means over seeds. A good defense lies at the lower right."
    return parts.figure_part("trade-off", "Accuracy against attack success", figure, note)
