"""Stored runs as OpenMetrics, for `promtool tsdb create-blocks-from openmetrics`."""

from collections.abc import Iterator, Mapping
from types import SimpleNamespace
from typing import Any

from prometheus_client.openmetrics.exposition import generate_latest
from prometheus_client.samples import Sample

from fedray.monitor.metrics import RunMetrics, families
from fedray.runs import files
from fedray.runs.reader import Run
from fedray.runs.replay import replay

MOST_POINTS = 500
SHORTEST_STEP = 0.002


def open_metrics(runs: Mapping[str, Run]) -> bytes:
    samples = (sample for label, run in runs.items() for sample in _samples(label, run))
    source: Any = SimpleNamespace(collect=lambda: families(samples))
    return bytes(generate_latest(source))


def _samples(label: str, run: Run) -> Iterator[tuple[str, Sample]]:
    metrics, moment = RunMetrics(label, run.scenario["rounds"]), 0.0
    reports = len(files.read_lines(run.path / files.TELEMETRY))
    for left, progress in zip(reversed(range(reports)), replay(run), strict=False):
        metrics.record(progress)
        if not left:
            metrics.set_status(run.status)
        if left % -(-reports // MOST_POINTS) == 0:
            # Prometheus counts in milliseconds, and takes no sample that is out of order.
            moment = round(max(progress.telemetry.time, moment + SHORTEST_STEP), 3)
            yield from metrics.samples(moment)
