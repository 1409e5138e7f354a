"""Rebuilding a stored run's progress reports from its logs."""

from collections.abc import Iterator

from fedray.core.records import UpdateRecord
from fedray.runs import files
from fedray.runs.progress import Progress, Telemetry
from fedray.runs.reader import Run


def replay(run: Run) -> Iterator[Progress]:
    rounds, updates, done = files.read_lines(run.path / files.ROUNDS), run.updates, 0
    for line in files.read_lines(run.path / files.TELEMETRY):
        first, last = updates["round"].searchsorted([done + 1, line["round"] + 1])
        rows = updates.iloc[first:last][list(UpdateRecord._fields)].astype(object)
        records = rows.where(rows.notna(), None).itertuples(index=False)
        yield Progress(
            rounds[done : line["round"]], list(map(UpdateRecord._make, records)), Telemetry(**line)
        )
        done = line["round"]
