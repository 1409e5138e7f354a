"""Prometheus metrics, served by the driver and labelled by run, never by client."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, start_http_server

from fedray.core.errors import InputError
from fedray.engine.records import ROUND_FIELDS
from fedray.runs.progress import Progress

STALENESS_BUCKETS = (0, 1, 2, 4, 8, 16, 32, 64, 128, 256)
NORM_BUCKETS = tuple(step * 10.0**power for power in range(-3, 4) for step in (1, 3))


class Exporter:
    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        self.lock = threading.Lock()
        self.gauges: dict[str, Gauge] = {}
        counter = partial(Counter, namespace="fedray", registry=self.registry)
        histogram = partial(Histogram, namespace="fedray", registry=self.registry)
        self.updates = counter("updates", "Updates that arrived.", ["run"])
        self.attacked = counter("attacked_updates", "Attacked updates that arrived.", ["run"])
        self.rejected = counter("rejected_updates", "Updates rejected.", ["run", "stage"])
        self.lost = counter("lost_jobs", "Jobs that never came back.", ["run", "reason"])
        self.bytes = counter("transferred_bytes", "Simulated traffic.", ["run", "direction"])
        self.staleness = histogram(
            "update_staleness_rounds", "Staleness on arrival.", ["run"], buckets=STALENESS_BUCKETS
        )
        self.norms = histogram("update_norm", "Norms of uploads.", ["run"], buckets=NORM_BUCKETS)

    def watcher(self, run: str, done: int = 0) -> Callable[[Progress], None]:
        self._set("round", "Rounds that have ended.", run, done)
        return partial(self._record, run)

    def _record(self, run: str, progress: Progress) -> None:
        for record in progress.rounds:
            self.updates.labels(run).inc(record["updates"])
            self.attacked.labels(run).inc(record["attacked"])
            for reason in ("dropped", "late"):
                self.lost.labels(run, reason).inc(record[reason])
            for direction in ("up", "down"):
                self.bytes.labels(run, direction).inc(record[f"bytes_{direction}"])
            for name in record.keys() - ROUND_FIELDS:
                if isinstance(record[name], float) and not name.startswith("client_"):
                    self._set(name, f"The latest evaluation's {name}.", run, record[name])
        staleness, norms = self.staleness.labels(run), self.norms.labels(run)
        for update in progress.updates:
            staleness.observe(update.staleness)
            if update.norm < float("inf"):
                norms.observe(update.norm)
            if update.rejected_by:
                self.rejected.labels(run, update.rejected_by).inc()
        for name, value in progress.detection.items():
            if value is not None:
                self._set(f"detection_{name}", f"Detection {name} so far.", run, value)
        last = progress.rounds[-1]
        self._set("virtual_time_seconds", "The simulated clock.", run, last["virtual_time"])
        self._set("round", "Rounds that have ended.", run, last["round"])

    def _set(self, name: str, meaning: str, run: str, value: float) -> None:
        with self.lock:  # A sweep's runs report from several threads.
            if name not in self.gauges:
                self.gauges[name] = Gauge(
                    f"fedray_{name}", meaning, ["run"], registry=self.registry
                )
        self.gauges[name].labels(run).set(value)


@contextmanager
def serving(port: int | None) -> Iterator[Exporter | None]:
    if port is None:
        yield None
        return
    exporter = Exporter()
    try:
        server, _ = start_http_server(port, addr="127.0.0.1", registry=exporter.registry)
    except (OSError, OverflowError) as error:
        raise InputError(f"can't serve metrics on port {port}: {error}. Choose another.") from error
    try:
        yield exporter
    finally:
        server.shutdown()
        server.server_close()
