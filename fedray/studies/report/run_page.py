"""The report on one run."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.patches import Patch
from matplotlib.ticker import FuncFormatter, NullFormatter, PercentFormatter

from fedray.monitor.summary import format_metric
from fedray.runs import files
from fedray.runs.reader import Run
from fedray.studies.report import parts
from fedray.studies.report.client_map import client_map
from fedray.studies.report.defense_parts import defense_parts
from fedray.studies.report.parts import ATTACK, COLOURS, GROUPS, Page, Part, words
from fedray.studies.report.slices import panels_of, slices

MOST_POINTS = 100
MOST_BARS = 200
MOST_CLASSES = 20


def run_page(run: Run) -> Page:
    summary, found = run.summary, []
    if run.final:
        found.append(_final(run))
    if "accuracy" in run.rounds or "dice" in run.rounds:
        found.append(_curves(run, _shares(run)))
    if "rmse" in run.rounds:
        found += [_curves(run, ["rmse", "mae"], "errors"), _curves(run, ["r2"], "r2")]
    for name in run.scenario["evaluate"].get("metrics", {}) if len(run.rounds) else ():
        found += [_curves(run, [name], f"metric-{name}")] * (name not in _shares(run))
    if panels_of(run):
        found.append(slices(run))
    if len(run.updates):
        found += [client_map(run), _counts(run), _norms_and_staleness(run), *defense_parts(run)]
    if (run.path / files.CLIENTS).exists() and "label_counts" in run.clients:
        found.append(_label_split(run))
    scenario = run.scenario
    subtitle = (
        f"{run.status.capitalize()} after {len(run.rounds):,} rounds"
        f"{': ' + summary['reason'] if summary['reason'] else ''}. {scenario['data']['kind']}, "
        f"{scenario['clients']['count']:,} clients, {scenario['protocol']['kind']}, seed "
        f"{scenario['seed']}. Defense: "
        f"{' > '.join(stage['name'] for stage in scenario['defense']) or 'none'}."
    )
    text = (run.path / files.SCENARIO).read_text("utf-8")
    header = f"# model_sha256: {summary['model_sha256']}\n# versions: {summary['versions']}\n"
    return Page(summary["name"], subtitle, found, "The scenario, with every default", header + text)


def _final(run: Run) -> Part:
    rates = run.summary["detection"].items()
    figures = run.final | {f"detection {name}": rate for name, rate in rates if rate is not None}
    shown = {words(name): format_metric(name, value) for name, value in figures.items()}
    wide = len(shown) <= 7
    table = (
        pd.DataFrame([shown]) if wide else pd.DataFrame(shown.items(), columns=["metric", "value"])
    )
    note = f"On {run.scenario['evaluate']['split']} rows"
    note += ", with the last finite model." if run.status == "diverged" else "."
    if run.summary.get("repeatable") is False:
        note += " The run is not repeatable: its plugins, software or device changed on the way."
    if caveat := run.summary["caveat"]:
        note += f" These figures don't test what the scenario says: {caveat}."
    return parts.table_part("final", "Result", table, note)


def _shares(run: Run) -> list[str]:
    return [
        name
        for name in map(str, run.rounds)
        if (name.endswith("accuracy") or name.startswith("dice")) and "client_" not in name
        if "." not in name
    ]


def _curves(run: Run, metrics: list[str], name: str = "metrics") -> Part:
    rounds = run.rounds
    figure, panels = parts.new_figure(3.4, columns=2, sharey=True)
    handles: dict[str, Any] = {}
    for panel, axis, label in zip(
        panels, ("round", "virtual_time"), ("round", "virtual time (s)"), strict=True
    ):
        for index, metric in enumerate(metrics):
            points = rounds[[axis, metric]].dropna()
            [handles[words(str(metric))]] = panel.plot(
                points[axis],
                points[metric],
                color=COLOURS[index % len(COLOURS)],
                linestyle="--" if metric == "balanced_accuracy" else "-",
                marker="o" if len(points) < 25 else None,
                markersize=3,
            )
        edges = np.concatenate([[0], rounds[axis]])
        spans = [
            (edges[first - 1], edges[last] - edges[first - 1]) for first, last in _windows(run)
        ]
        if spans:
            shade: Any = {"color": ATTACK, "alpha": 0.1, "linewidth": 0}
            panel.broken_barh(spans, (0, 1), transform=panel.get_xaxis_transform(), **shade)
        panel.set(xlabel=label, xlim=(0, edges[-1] * 1.01 or 1))
        if not name.startswith("metric-"):
            panel.set_ylim(-0.02, 1.02)
        parts.label_metric(panel, metrics[0])
    parts.fit_regression_axis(panels[0], metrics[0], rounds[metrics].melt()["value"])
    parts.whole_ticks(panels[0])
    if spans:
        handles["attack window"] = Patch(**shade)
    parts.add_legend(figure, handles)
    subject = "Metrics" if name == "metrics" else " and ".join(map(words, metrics))
    title = f"{subject} by round and by virtual time"
    return parts.figure_part(name, title, figure, parts.AXIS_NOTES.get(metrics[0], ""))


def _windows(run: Run) -> list[tuple[int, int]]:
    """The schedules' windows; for an entry with further conditions, where attacks really fell."""
    last_round = len(run.rounds)
    active = np.zeros(last_round + 2, dtype=int)
    active[
        run.updates["dispatched_round"][run.updates["attack"].notna()].clip(upper=last_round)
    ] = 1
    for group in run.scenario["attackers"]:
        for entry in group["schedule"]:
            if not any(entry.get(key) for key in ("time", "start_when", "stop_when")):
                first, _, last = entry["rounds"].partition("-")
                active[int(first) : min(int(last or last_round), last_round) + 1] = 1
    steps = np.diff(active)
    return list(zip(np.flatnonzero(steps > 0) + 1, np.flatnonzero(steps < 0), strict=True))


def _counts(run: Run) -> Part:
    updates = run.updates
    outcome = ("rejected by " + updates["rejected_by"]).fillna("not rejected")
    table = pd.crosstab(updates["attack"].fillna("honest").rename("updates"), outcome)
    return parts.table_part("updates", "Updates", table.reset_index())


def _norms_and_staleness(run: Run) -> Part:
    updates = run.updates
    figure, (norms, staleness) = parts.new_figure(3.1, columns=2, width_ratios=[3, 2])
    step = -(-int(updates["round"].max()) // MOST_POINTS)
    bins = np.arange(-0.5, updates["staleness"].max() + 2, 1 + updates["staleness"].max() // 60)
    bins = np.append(bins, bins[-1] + bins[1] - bins[0])
    handles = {}
    for (name, colour), mask in zip(
        GROUPS, (updates["attack"].isna(), updates["attack"].notna()), strict=True
    ):
        selected = updates[mask]
        if not len(selected):
            continue
        handles[name] = Patch(color=colour)
        shares = np.histogram(selected["staleness"], bins)[0] / len(selected)
        staleness.stairs(shares, bins, color=colour, linewidth=1.5)
        drawable = selected[np.isfinite(selected["norm"]) & (selected["norm"] > 0)]
        if len(drawable):
            grouped = drawable["norm"].groupby((drawable["round"] - 1) // step * step + 1)
            low, middle, high = (grouped.quantile(share) for share in (0.1, 0.5, 0.9))
            norms.plot(middle.index, middle, color=colour, marker=".", markersize=2, linewidth=1)
            norms.fill_between(middle.index, low, high, color=colour, alpha=0.2, linewidth=0)
            norms.set_yscale("log")
    norms.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    low_end, high_end = norms.get_ylim()
    narrow = low_end > 0 and high_end / low_end < 10
    norms.yaxis.set_minor_formatter(
        norms.yaxis.get_major_formatter() if narrow else NullFormatter()
    )
    norms.set(xlabel="round", ylabel="norm of the upload")
    staleness.set(xlabel="staleness (rounds)", ylabel="share of updates")
    staleness.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    for panel in (norms, staleness):
        parts.whole_ticks(panel)
        panel.grid(axis="y")
    parts.add_legend(figure, handles)
    note = "Norms are the median with the 10th to 90th percentile, before any defense."
    return parts.figure_part("norms", "Update norms and staleness", figure, note)


def _label_split(run: Run) -> Part:
    counts, classes = np.stack(run.clients["label_counts"].tolist()), run.data["classes"]
    note = "Each client's training rows by class."
    if len(classes) > MOST_CLASSES:
        common = np.sort(np.argsort(-counts.sum(axis=0), kind="stable")[: MOST_CLASSES - 1])
        counts = np.column_stack([counts[:, common], np.delete(counts, common, axis=1).sum(axis=1)])
        classes = [*(classes[index] for index in common), "all others"]
    if len(counts) > MOST_BARS:
        note += f" The first {MOST_BARS} of {len(counts):,} clients are shown."
        counts = counts[:MOST_BARS]
    figure, [panel] = parts.new_figure(3.0)
    edges, below, handles = np.arange(len(counts) + 1) - 0.5, np.zeros(len(counts)), {}
    palette = colormaps["tab10" if len(classes) <= 10 else "tab20"]
    for index, name in enumerate(classes):
        above = below + counts[:, index]
        handles[name] = panel.stairs(above, edges, baseline=below, fill=True, color=palette(index))
        below = above
    panel.set(xlabel="client", ylabel="rows", xlim=(edges[0], edges[-1]))
    parts.whole_ticks(panel)
    parts.add_legend(figure, handles)
    return parts.figure_part("labels", "The label split", figure, note)
