"""Running a study's cells side by side, after the prefixes that they share."""

import shutil
import sys
import threading
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from pathlib import Path

import psutil

from fedray.actors import cluster
from fedray.core.errors import InputError, RunError
from fedray.engine.memory import memory_needed
from fedray.monitor.exporter import Exporter
from fedray.monitor.summary import format_metric
from fedray.runs import files
from fedray.runs.reader import Run
from fedray.runs.writer import RunWriter
from fedray.studies.forks import Prefix, plan_prefixes
from fedray.studies.plan import Cell, caption
from fedray.studies.study import Study

PREFIXES = "prefixes"
TABLE_SECONDS = 30


@dataclass(frozen=True)
class Leg:
    """One stretch of rounds in one folder: a prefix, or the rest of a cell."""

    cell: Cell
    folder: Path
    parent: Prefix | None
    pause_after: int | None = None


class Sweep:
    """The caller holds the study folder's lock."""

    def __init__(
        self, folder: Path, cells: list[Cell], share: bool, exporter: Exporter | None, show: bool
    ) -> None:
        self.folder, self.cells, self.exporter, self.show = folder, cells, exporter, show
        self.prefixes = plan_prefixes([cell.setup.scenario for cell in cells]) if share else []
        self.free_memory: int = psutil.virtual_memory().available
        self.stop = threading.Event()
        self.ended = sum(_complete(folder / cell.folder) for cell in cells)
        self.tabled_at = time.monotonic()

    def run(self) -> None:
        try:
            Study(self.folder).write_tables()
            for legs in self._stages():
                self._run_side_by_side(legs)
            shutil.rmtree(self.folder / PREFIXES, ignore_errors=True)
        finally:
            Study(self.folder).write_tables()

    def _stages(self) -> list[list[Leg]]:
        """The legs of a stage need only earlier stages, and actors of one shape."""
        folders = [self.folder / cell.folder for cell in self.cells]
        left = {index for index, folder in enumerate(folders) if not _complete(folder)}
        unstarted = {index for index in left if not (folders[index] / files.STATE).exists()}
        legs: list[tuple[int, Leg]] = []
        parents: dict[int, Prefix] = {}
        for prefix in self.prefixes:
            parents |= dict.fromkeys(prefix.cells, prefix)
            if unstarted.intersection(prefix.cells):
                cell, folder = self.cells[prefix.cells[0]], self._folder_of(prefix)
                legs.append((prefix.depth, Leg(cell, folder, prefix.parent, prefix.rounds)))
        for index in sorted(left):
            legs.append((sys.maxsize, Leg(self.cells[index], folders[index], parents.get(index))))

        stages = defaultdict(list)
        for depth, leg in legs:
            resources = leg.cell.setup.scenario.resources
            shape = resources.gpus_per_actor, resources.threads_per_actor, leg.cell.actors or 0
            stages[depth, shape].append(leg)
        return [stages[key] for key in sorted(stages)]

    def _folder_of(self, prefix: Prefix) -> Path:
        return self.folder / PREFIXES / prefix.name

    def _run_side_by_side(self, legs: list[Leg]) -> None:
        cluster.ensure_running()
        scenario = legs[0].cell.setup.scenario
        room = cluster.available().room(scenario.resources)
        asked = legs[0].cell.actors
        needed = max(memory_needed(leg.cell.setup, asked or 1) for leg in legs)
        count = max(1, min(len(legs), room // (asked or 1), self.free_memory // needed))
        actors = asked or min(room // count, scenario.protocol.at_once)
        with ThreadPoolExecutor(count) as lanes:
            try:
                running = {lanes.submit(self._run_leg, leg, actors): leg for leg in legs}
                for done in as_completed(running):
                    done.result()
                    self._announce(running[done])
            except BaseException:
                self.stop.set()
                lanes.shutdown(cancel_futures=True)
                raise

    def _run_leg(self, leg: Leg, actors: int) -> None:
        from fedray.actors.driver import drive

        with files.locked(leg.folder):
            if _complete(leg.folder):
                return
            writer = RunWriter(leg.folder, leg.cell.setup)
            if not (leg.folder / files.STATE).exists():
                writer.create()
                if leg.parent:
                    writer.fork(self._folder_of(leg.parent))
            try:
                checkpoint, watchers = writer.rewind(), []
                if self.exporter and leg.pause_after is None:
                    name = f"{self.folder.name}/{leg.folder.name}"
                    watchers.append(self.exporter.watcher(name, writer.summary["rounds"]))
                options = {"actors": actors, "pause_after": leg.pause_after, "stop": self.stop}
                drive(writer, checkpoint, watchers, **options)  # type: ignore[arg-type]
            except (InputError, RunError) as error:
                files.write_text(leg.folder / "error.txt", f"{error}\n")
                if writer.summary["status"] != "failed":
                    writer.close("failed", str(error))
            else:
                (leg.folder / "error.txt").unlink(missing_ok=True)

    def _announce(self, leg: Leg) -> None:
        if leg.pause_after is not None:
            line = f"shared rounds 1-{leg.pause_after} of {leg.cell.folder} and its like"
        else:
            self.ended += 1
            run = Run(leg.folder)
            first = [f"{name} {format_metric(name, value)}" for name, value in run.final.items()]
            outcome = " ".join(first[:1]) or str(run.summary["reason"]).split("\n")[0]
            count = f"[{self.ended}/{len(self.cells)}]"
            line = f"{count} {caption(leg.cell.labels)}: {run.status}, {outcome}"
        if self.show:
            print(line, file=sys.stderr, flush=True)
        if time.monotonic() - self.tabled_at > TABLE_SECONDS:
            Study(self.folder).write_tables()
            self.tabled_at = time.monotonic()


def _complete(folder: Path) -> bool:
    return (folder / files.SUMMARY).exists() and Run(folder).complete
