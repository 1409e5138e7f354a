"""Playing many runs side by side on one cluster."""

import threading
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from pathlib import Path

import psutil

from fedray import launch
from fedray.actors.cluster import connection
from fedray.actors.cluster.resources import Lane
from fedray.core.errors import InputError, RunError
from fedray.engine.memory import memory_needed
from fedray.config.setup import Setup
from fedray.monitor.exporter import Exporter
from fedray.runs import files
from fedray.runs.pretraining import with_pretrained, pretraining_folder
from fedray.runs.reader import has_ended
from fedray.runs.writer import RunWriter


@dataclass(frozen=True, eq=False)
class Segment:
    """One stretch of rounds in one folder."""

    setup: Setup
    folder: Path
    caption: str
    actors: int | None = None
    """As the user asked; None leaves it to the lanes."""
    parent: Path | None = None
    """A paused run whose rounds are this one's too."""
    pause_after: int | None = None


class Executor:
    """A leg that fails is recorded in its folder, and the rest go on."""

    def __init__(self, root: Path, exporter: Exporter | None, ended: Callable[[Segment], None]) -> None:
        self.root, self.exporter, self.ended = root, exporter, ended
        self.free_memory: int = psutil.virtual_memory().available
        self.stop = threading.Event()

    def run(self, segments: Sequence[Segment]) -> None:
        """None of them may need another."""
        pretraining = {
            pretraining_folder(self.root, earlier): earlier
            for segment in segments
            for earlier in segment.setup.pretraining.values()
        }
        first = [Segment(setup, folder, setup.scenario.name) for folder, setup in pretraining.items()]
        for stage in (first, segments):
            by_shape = defaultdict(list)
            for segment in stage:
                if not has_ended(segment.folder):
                    asked = segment.setup.scenario.resources
                    by_shape[asked.gpus_per_actor, asked.threads_per_actor, segment.actors].append(segment)
            for alike in by_shape.values():
                self._run_alike(alike)

    def _run_alike(self, segments: list[Segment]) -> None:
        connection.ensure_running()
        scenario, asked = segments[0].setup.scenario, segments[0].actors
        capacity = connection.available()
        room = max(capacity.room(scenario.resources), scenario.resources.actors or 1)
        # Servers run beside the driver; on a cluster the clients' memory is elsewhere.
        here = (asked or 1) * (len(capacity.nodes) == 1)
        needed = max(memory_needed(segment.setup, here) for segment in segments)
        count = max(1, min(len(segments), room // (asked or 1), self.free_memory // needed))
        actors = asked or max(1, min(room // count, scenario.protocol.at_once))
        lane = Lane(actors, count, self.stop)
        with ThreadPoolExecutor(count) as lanes:
            try:
                running = {lanes.submit(self._play, segment, lane): segment for segment in segments}
                for done in as_completed(running):
                    done.result()
                    self.ended(running[done])
            except BaseException:
                self.stop.set()
                lanes.shutdown(cancel_futures=True)
                raise

    def _play(self, segment: Segment, lane: Lane) -> None:
        with files.locked(segment.folder):
            if has_ended(segment.folder):
                return
            writer = RunWriter(segment.folder, segment.setup)
            fresh = not writer.has_checkpoint
            if fresh:
                writer.create()
            try:
                writer.setup = with_pretrained(segment.setup, self.root)
                if fresh and segment.parent:
                    writer.fork(segment.parent)
                label = f"{self.root.name}/{segment.folder.name}"
                launch.play(writer, self.exporter, label, lane=lane, pause_after=segment.pause_after)
            except (InputError, RunError) as error:
                files.write_text(segment.folder / files.ERROR, f"{error}\n")
                if writer.summary["status"] != "failed":
                    writer.close("failed", str(error))
            else:
                (segment.folder / files.ERROR).unlink(missing_ok=True)
