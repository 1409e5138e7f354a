"""Playing many runs side by side on one cluster."""

import threading
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from pathlib import Path

import psutil

from fedray import launch
from fedray.actors import cluster
from fedray.actors.resources import Lane
from fedray.core.errors import InputError, RunError
from fedray.engine.memory import memory_needed
from fedray.engine.setup import Setup
from fedray.monitor.exporter import Exporter
from fedray.runs import files
from fedray.runs.preludes import after_preludes, prelude_folder
from fedray.runs.reader import has_ended
from fedray.runs.writer import RunWriter


@dataclass(frozen=True, eq=False)
class Leg:
    """One stretch of rounds in one folder."""

    setup: Setup
    folder: Path
    caption: str
    actors: int | None = None
    """As the user asked; None leaves it to the lanes."""
    parent: Path | None = None
    """A paused run whose rounds are this one's too."""
    pause_after: int | None = None


class Lanes:
    """A leg that fails is recorded in its folder, and the rest go on."""

    def __init__(self, root: Path, exporter: Exporter | None, ended: Callable[[Leg], None]) -> None:
        self.root, self.exporter, self.ended = root, exporter, ended
        self.free_memory: int = psutil.virtual_memory().available
        self.stop = threading.Event()

    def run(self, legs: Sequence[Leg]) -> None:
        """None of them may need another."""
        preludes = {
            prelude_folder(self.root, prelude): prelude
            for leg in legs
            for prelude in leg.setup.preludes.values()
        }
        first = [Leg(setup, folder, setup.scenario.name) for folder, setup in preludes.items()]
        for stage in (first, legs):
            by_shape = defaultdict(list)
            for leg in stage:
                if not has_ended(leg.folder):
                    asked = leg.setup.scenario.resources
                    by_shape[asked.gpus_per_actor, asked.threads_per_actor, leg.actors].append(leg)
            for alike in by_shape.values():
                self._run_alike(alike)

    def _run_alike(self, legs: list[Leg]) -> None:
        cluster.ensure_running()
        scenario, asked = legs[0].setup.scenario, legs[0].actors
        capacity = cluster.available()
        room = max(capacity.room(scenario.resources), scenario.resources.actors or 1)
        # Servers run beside the driver; on a cluster the clients' memory is elsewhere.
        here = (asked or 1) * (len(capacity.nodes) == 1)
        needed = max(memory_needed(leg.setup, here) for leg in legs)
        count = max(1, min(len(legs), room // (asked or 1), self.free_memory // needed))
        actors = asked or max(1, min(room // count, scenario.protocol.at_once))
        lane = Lane(actors, count, self.stop)
        with ThreadPoolExecutor(count) as lanes:
            try:
                running = {lanes.submit(self._play, leg, lane): leg for leg in legs}
                for done in as_completed(running):
                    done.result()
                    self.ended(running[done])
            except BaseException:
                self.stop.set()
                lanes.shutdown(cancel_futures=True)
                raise

    def _play(self, leg: Leg, lane: Lane) -> None:
        with files.locked(leg.folder):
            if has_ended(leg.folder):
                return
            writer = RunWriter(leg.folder, leg.setup)
            fresh = not writer.has_checkpoint
            if fresh:
                writer.create()
            try:
                writer.setup = after_preludes(leg.setup, self.root)
                if fresh and leg.parent:
                    writer.fork(leg.parent)
                label = f"{self.root.name}/{leg.folder.name}"
                launch.play(writer, self.exporter, label, lane=lane, pause_after=leg.pause_after)
            except (InputError, RunError) as error:
                files.write_text(leg.folder / files.ERROR, f"{error}\n")
                if writer.summary["status"] != "failed":
                    writer.close("failed", str(error))
            else:
                (leg.folder / files.ERROR).unlink(missing_ok=True)
