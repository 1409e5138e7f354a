"""Serving the metrics of live runs from the driver."""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from prometheus_client import CollectorRegistry, Metric, start_http_server
from prometheus_client.registry import Collector

from fedray.core.errors import InputError
from fedray.monitor.address import LOOPBACK
from fedray.monitor.metrics import RunMetrics, families
from fedray.runs.progress import Progress
from fedray.runs.reader import Run
from fedray.runs.replay import replay
from fedray.runs.writer import RunWriter

MAX_SCRAPE_WAIT = 30.0
KEEP_ENDED_SECONDS = 300


class Exporter(Collector):
    def __init__(self) -> None:
        self.lock = threading.Lock()  # A sweep's runs report from several threads.
        self.runs: dict[str, RunMetrics] = {}
        self.ended_at: dict[str, float] = {}
        self.scraped, self.scrapes = threading.Event(), deque[float](maxlen=2)

    def collect(self) -> list[Metric]:
        with self.lock:
            now = time.monotonic()
            found = families(one for run in self.runs.values() for one in run.samples())
            # Ended runs are dropped, or a large sweep would make every scrape huge.
            for run in [run for run, at in self.ended_at.items() if now - at > KEEP_ENDED_SECONDS]:
                del self.runs[run], self.ended_at[run]
            self.scrapes.append(now)
            self.scraped.set()
        return found

    @contextmanager
    def watching(self, run: str, writer: RunWriter) -> Iterator[Callable[[Progress], None]]:
        """Export a run's metrics. A resumed or forked run's counters continue from its folder."""
        metrics = RunMetrics(run, writer.setup.scenario.rounds)
        for progress in replay(Run(writer.folder)):
            metrics.record(progress)
        with self.lock:
            self.runs[run] = metrics
            self.ended_at.pop(run, None)

        def watch(progress: Progress) -> None:
            with self.lock:
                metrics.record(progress)

        paused = False
        try:
            yield watch
            paused = not writer.complete
        finally:
            with self.lock:
                metrics.set_status("paused" if paused else writer.summary["status"])
                self.ended_at[run] = time.monotonic()

    def await_last_scrape(self) -> None:
        """Wait for the next scrape, if earlier scrapes show that one is due."""
        self.scraped.clear()
        if len(self.scrapes) == 2:
            due = self.scrapes[1] + 1.5 * (self.scrapes[1] - self.scrapes[0]) - time.monotonic()
            self.scraped.wait(min(due, MAX_SCRAPE_WAIT))


@contextmanager
def serving(port: int | None, host: str = LOOPBACK) -> Iterator[Exporter | None]:
    if port is None:
        if host != LOOPBACK:
            raise InputError("--metrics-host needs --metrics-port.")
        yield None
        return
    exporter, registry = Exporter(), CollectorRegistry()
    registry.register(exporter)
    try:
        http_server, _ = start_http_server(port, addr=host, registry=registry)
    except (OSError, OverflowError, UnicodeError) as error:
        raise InputError(f"can't serve metrics on {host}:{port}: {error}.") from error
    try:
        yield exporter
    finally:
        if exporter.ended_at:
            exporter.await_last_scrape()
        http_server.shutdown()
        http_server.server_close()
