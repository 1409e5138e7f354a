"""A study folder as pandas frames."""

from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from fedray.runs import files
from fedray.runs.reader import Run
from fedray.studies.intervals import mean_and_interval
from fedray.studies.tables import to_csv

SEED = "seed"


class Study:
    """A stored study, finished or not. Everything is read from its run folders."""

    def __init__(self, path: Path) -> None:
        self.path = path.absolute()
        self.stored = files.read_versioned(path / files.STUDY)
        self.name: str = self.stored["name"]
        self.cells: list[dict[str, Any]] = self.stored["cells"]
        self.axes: list[str] = list(self.cells[0]["labels"])
        self.settings = [axis for axis in self.axes if axis != SEED]
        """The axes that the summary keeps apart."""

    @cached_property
    def runs(self) -> list[Run | None]:
        """In the order of `results`; None for a cell that has not begun."""
        folders = [self.path / cell["folder"] for cell in self.cells]
        return [Run(folder) if (folder / files.SUMMARY).exists() else None for folder in folders]

    @cached_property
    def metrics(self) -> list[str]:
        return list(dict.fromkeys(name for run in self.runs for name in _metrics(run)))

    @property
    def complete(self) -> bool:
        return all(run and run.complete for run in self.runs)

    @cached_property
    def results(self) -> pd.DataFrame:
        """A row a run: the swept keys, `status` and the final metrics."""
        rows = []
        for cell, run in zip(self.cells, self.runs, strict=True):
            summary, metrics = run.summary if run else {}, _metrics(run)
            rows.append(
                cell["labels"]
                | {"status": summary.get("status", "pending")}
                | {name: metrics.get(name) for name in self.metrics}
                | {"rounds_done": summary.get("rounds", 0), "run": cell["folder"]}
                | {
                    key: summary.get(key)
                    for key in ("bytes_up", "bytes_down", "model_sha256", "reason")
                }
            )
        return pd.DataFrame(rows).astype(dict.fromkeys(self.metrics, float))

    @cached_property
    def summary(self) -> pd.DataFrame:
        """A row a setting and metric, over seeds: the mean with its 95% interval, and the same
        for the paired difference from the clean twin.

        A diverged run counts with its last finite model; leaving it out would flatter a defense.
        """
        results, twins = self.results, [cell["twin"] for cell in self.cells]
        by = [*self.settings, "metric"]
        tables = []
        for metric in self.metrics:
            values = results[metric]
            clean = [float("nan") if twin is None else values[twin] for twin in twins]
            frame = results[self.settings].assign(metric=metric, value=values, gap=values - clean)
            table = mean_and_interval(frame, by, "value")
            gaps = mean_and_interval(frame, by, "gap").add_prefix("difference_")
            counts = frame[by].assign(
                diverged=results["status"] == "diverged",
                unfinished=~results["status"].isin(files.COMPLETE),
            )
            tables.append(pd.concat([table, gaps, counts.groupby(by, sort=False).sum()], axis=1))
        if not tables:
            return pd.DataFrame(columns=[*by, "n", "mean", "low", "high"])
        return pd.concat(tables).rename(columns={"difference_mean": "difference"}).reset_index()

    @cached_property
    def rounds(self) -> pd.DataFrame:
        """Every run's rounds, with the swept keys and `run` as further columns."""
        return self._stacked("rounds")

    @cached_property
    def updates(self) -> pd.DataFrame:
        return self._stacked("updates")

    def _stacked(self, table: str) -> pd.DataFrame:
        frames = [
            getattr(run, table).assign(**cell["labels"], run=cell["folder"])
            for cell, run in zip(self.cells, self.runs, strict=True)
            if run and len(getattr(run, table))
        ]
        return pd.concat(frames, ignore_index=True) if frames else pd.DataFrame()

    def write_tables(self) -> None:
        files.write_text(self.path / "results.csv", to_csv(self.results))
        files.write_text(self.path / "summary.csv", to_csv(self.summary))

    def __repr__(self) -> str:
        return f"Study({str(self.path)!r}, {self.results['status'].value_counts().to_dict()})"


def _metrics(run: Run | None) -> dict[str, float]:
    if run is None or not run.complete:
        return {}
    rates = run.summary["detection"].items()
    return run.final | {f"detection_{name}": rate for name, rate in rates if rate is not None}
