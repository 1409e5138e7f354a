"""Running a study's cells side by side, after the prefixes that they share."""

import shutil
import sys
import time
from collections import defaultdict
from pathlib import Path

from fedray.monitor.exporter import Exporter
from fedray.monitor.summary import outcome
from fedray.runs import files
from fedray.runs.reader import Run, has_ended
from fedray.studies.prefixes import Prefix, plan_prefixes
from fedray.studies.executor import Executor, Segment
from fedray.studies.plan import Cell, caption
from fedray.studies.study import Study

PREFIXES = "prefixes"
TABLE_SECONDS = 30


class Sweep:
    """The caller holds the study folder's lock."""

    def __init__(
        self, folder: Path, cells: list[Cell], share: bool, exporter: Exporter | None, show: bool
    ) -> None:
        self.folder, self.cells, self.show = folder, cells, show
        scenarios = [cell.setup.scenario for cell in cells]
        self.prefixes, self.parents = plan_prefixes(scenarios if share else [])
        self.lanes = Executor(folder, exporter, self._announce)
        self.left = {index for index, cell in enumerate(cells) if not has_ended(self._of(cell))}
        self.places = {self._of(cell): index for index, cell in enumerate(cells)}
        self.tabled_at = time.monotonic()

    def run(self) -> None:
        try:
            Study(self.folder).write_tables()
            for segments in self._stages():
                self.lanes.run(segments)
            shutil.rmtree(self.folder / PREFIXES, ignore_errors=True)
        finally:
            Study(self.folder).write_tables()

    def _stages(self) -> list[list[Segment]]:
        """The legs of a stage need only earlier stages."""
        cells, stages = self.cells, defaultdict(list)
        needed: set[Prefix | None] = set()
        for index in sorted(self.left):
            cell, prefix = cells[index], self.parents.get(index)
            if not (self._of(cell) / files.STATE).exists():
                needed.add(prefix)
            title, parent = caption(cell.labels), self._of(prefix) if prefix else None
            stages[sys.maxsize].append(Segment(cell.setup, self._of(cell), title, cell.actors, parent))
        for prefix in reversed(self.prefixes):
            if prefix in needed:
                needed.add(prefix.parent)
                cell = cells[prefix.cell]
                parent = self._of(prefix.parent) if prefix.parent else None
                title = f"shared rounds 1-{prefix.rounds} of {cell.folder} and its like"
                stages[prefix.depth].append(
                    Segment(cell.setup, self._of(prefix), title, cell.actors, parent, prefix.rounds)
                )
        return [stages[depth] for depth in sorted(stages)]

    def _of(self, part: Cell | Prefix) -> Path:
        return self.folder / (part.folder if isinstance(part, Cell) else f"{PREFIXES}/{part.name}")

    def _announce(self, segment: Segment) -> None:
        line = segment.caption
        if segment.pause_after is None:
            line = f"{line}: {outcome(Run(segment.folder))}"
        if segment.folder in self.places:
            self.left.discard(self.places[segment.folder])
            line = f"[{len(self.cells) - len(self.left)}/{len(self.cells)}] {line}"
        if self.show:
            print(line, file=sys.stderr, flush=True)
        if time.monotonic() - self.tabled_at > TABLE_SECONDS:
            Study(self.folder).write_tables()
            self.tabled_at = time.monotonic()
