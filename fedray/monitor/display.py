"""A live progress bar on a terminal; plain lines anywhere else."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich import progress as bars
from rich.console import Console

from fedray.core.records import RoundRecord
from fedray.monitor.summary import format_metric
from fedray.runs.progress import Progress

HEADLINE = ("accuracy", "balanced_accuracy", "backdoor_accuracy", "dice", "r2", "rmse", "mae")
LINES = 10
QUIET_SECONDS = 30


@contextmanager
def display(total: int, done: int, live: bool) -> Iterator[Callable[[Progress], None]]:
    if not (live and sys.stderr.isatty()):
        yield PlainLines(total, done)
        return
    columns = (
        bars.TextColumn("round"),
        bars.MofNCompleteColumn(),
        bars.BarColumn(bar_width=16),
        bars.TimeRemainingColumn(compact=True),
        bars.TextColumn("{task.description}", markup=False),
    )
    with bars.Progress(*columns, console=Console(stderr=True), refresh_per_second=4) as shown:
        bar = shown.add_task("starting Ray", total=total, completed=done)
        tally = Tally()

        def show(progress: Progress) -> None:
            for record in progress.rounds:
                tally.add(record)
            shown.update(bar, completed=progress.rounds[-1]["round"], description=str(tally))

        yield show


class Tally:
    """The latest metrics, and the updates counted so far."""

    def __init__(self) -> None:
        self.metrics: dict[str, float] = {}
        self.counts = {"attacked": 0, "rejected": 0}

    def add(self, record: RoundRecord) -> None:
        self.metrics |= {name: record[name] for name in HEADLINE if name in record}
        self.counts = {name: count + record[name] for name, count in self.counts.items()}

    def __str__(self) -> str:
        metrics = [
            f"{name.removesuffix('_accuracy')} {format_metric(name, value)}"
            for name, value in self.metrics.items()
        ]
        return "  ".join(
            metrics + [f"{name} {count}" for name, count in self.counts.items() if count]
        )


class PlainLines:
    """Prints a line for each tenth of the run, and at least every half minute."""

    def __init__(self, total: int, done: int) -> None:
        self.total, self.step = total, max(1, total // LINES)
        self.tally, self.printed_at = Tally(), time.monotonic()

    def __call__(self, progress: Progress) -> None:
        for record in progress.rounds:
            self.tally.add(record)
            round_, now = record["round"], time.monotonic()
            due = round_ % self.step == 0 or round_ == self.total
            if due or now - self.printed_at > QUIET_SECONDS:
                place = f"{round_:>{len(str(self.total))}}/{self.total}"
                print(f"round {place}  {self.tally}", file=sys.stderr, flush=True)
                self.printed_at = now
