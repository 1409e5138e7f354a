"""What a report is made of: figures and tables, each with its exports."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from io import StringIO
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from fedray.monitor.summary import is_share
from fedray.studies import tables

WIDTH = 10.4
COLOURS = [
    *("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00"),
    *("#6a51a3", "#8c6d31", "#525252", "#b5bd00"),
]
ATTACK = "#c9252b"
GROUPS = (("honest", COLOURS[0]), ("attacked", ATTACK))
ABBREVIATIONS = {"r2": "R²", "rmse": "RMSE", "mae": "MAE"}
AXIS_NOTES = {
    "r2": "Predicting the mean gives 0. Values below -1 are cut off.",
    "rmse": "In the target's own units.",
    "mae": "In the target's own units.",
}
STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "fedray",
    "text.parse_math": False,
    "text.usetex": False,
    "font.size": 9.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 10,
    "axes.titlelocation": "left",
    "grid.color": "#e6e9ee",
    "axes.axisbelow": True,
    "legend.frameon": False,
}


@dataclass(frozen=True)
class Part:
    name: str
    title: str
    note: str
    exports: dict[str, str]
    table: pd.DataFrame | None = None


@dataclass(frozen=True)
class Page:
    title: str
    subtitle: str
    parts: list[Part]
    scenario_title: str
    scenario: str


@contextmanager
def drawing_style() -> Iterator[None]:
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():
        # Text stays text in the SVG, so it is the browser's fonts that matter.
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        yield


def new_figure(height: float, columns: int = 1, rows: int = 1, **shared: Any) -> tuple[Figure, Any]:
    figure = Figure(figsize=(WIDTH, height), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False, **shared).ravel()


def label_metric(axes: Axes, metric: str) -> None:
    axes.grid(axis="y")
    if is_share(metric):
        axes.yaxis.set_major_formatter(PercentFormatter(1))


def fit_regression_axis(axes: Axes, metric: str, values: pd.Series) -> None:
    """Errors have no upper bound, and an attack can raise them by many orders of magnitude."""
    finite = values[np.isfinite(values)]
    if metric not in AXIS_NOTES or finite.empty:
        return
    low, high = finite.min(), finite.max()
    if metric == "r2":
        axes.set_ylim(max(-1, min(0, low)) - 0.02, 1.02)
    elif low > 0 and high > 30 * low:
        axes.set(ylim=(low / 1.5, high * 1.5), yscale="log")
        axes.yaxis.set_major_formatter("{x:g}")
        axes.yaxis.set_minor_formatter("")
    else:
        axes.set_ylim(0, 1.05 * high or 1)


def whole_ticks(axes: Axes) -> None:
    axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))


def add_legend(figure: Figure, handles: dict[str, Any]) -> None:
    labels = [shortened(label) for label in handles]
    columns = max(1, min(10, 160 // (max(map(len, labels), default=0) + 8)))
    if labels:
        figure.legend(list(handles.values()), labels, loc="outside lower center", ncols=columns)


def shortened(label: str, most: int = 48) -> str:
    label = re.sub(r"[\x00-\x1f]", " ", label)
    return label if len(label) <= most else f"{label[: most - 1]}…"


def words(metric: str) -> str:
    return ABBREVIATIONS.get(metric) or metric.replace("_", " ")


def heading(metric: str) -> str:
    return ABBREVIATIONS.get(metric) or words(metric).capitalize()


def figure_part(name: str, title: str, figure: Figure, note: str = "") -> Part:
    svg = StringIO()
    figure.savefig(svg, format="svg", dpi=144, metadata=dict.fromkeys(("Date", "Creator")))
    return Part(_file_name(name), title, note, {"svg": svg.getvalue()})


def table_part(name: str, title: str, table: pd.DataFrame, note: str = "") -> Part:
    writers = {"csv": tables.to_csv, "md": tables.to_markdown, "tex": tables.to_latex}
    exports = {suffix: write(table) for suffix, write in writers.items()}
    return Part(_file_name(name), title, note, exports, table)


def _file_name(name: str) -> str:
    return re.sub(r"[^\w-]", "-", name)
