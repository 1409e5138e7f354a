"""From a scenario or a folder to a running run."""

import re
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from itertools import count
from pathlib import Path

import psutil

from fedray.actors.cluster import connection
from fedray.actors.cluster.resources import Lane, fit
from fedray.config.document import Block, locating
from fedray.config.reading import Source, read_document
from fedray.config.validation import validate
from fedray.core.errors import InputError, under
from fedray.engine.memory import memory_needed
from fedray.engine.prepare import Loader, load_task, prepare
from fedray.config.scenario import Resources
from fedray.config.setup import Setup
from fedray.monitor.display import display
from fedray.monitor.exporter import Exporter
from fedray.runs.earlier import check_earlier, encoding_like
from fedray.runs.pretraining import with_pretrained, pretraining_folder
from fedray.runs.reader import Run, has_ended, stored_model
from fedray.runs.writer import RunWriter

# The estimate is rough, so only what exceeds the machine several times over is refused.
HOPELESS = 4


def set_up(document: Block, label: str, load: Loader = load_task, side_by_side: int = 1) -> Setup:
    with locating(document, label):
        scenario, plugins = validate(document)
        with under("init"):
            initial = None if scenario.init is None else stored_model(Path(scenario.init))
        source = None if scenario.init is None else Run(Path(scenario.init))
        load = encoding_like(source, load) if source else load
        setup = prepare(scenario, load, initial, plugins)
        if source:
            with under("init"):
                check_earlier(source, setup, load)
        fit(scenario.resources, connection.available(), scenario.protocol.at_once * side_by_side)
        for earlier in (earlier.scenario for earlier in setup.pretraining.values()):
            actors = min(scenario.resources.actors or 1, earlier.protocol.at_once)
            earlier.resources = scenario.resources.model_copy(update={"actors": actors})
        needed, there = memory_needed(setup, actors=1), psutil.virtual_memory().total
        if needed > HOPELESS * there:
            raise InputError(
                f"this needs roughly {needed / 2**30:,.0f} GiB of memory, and the machine has "
                f"{there / 2**30:,.0f}. Use a smaller model, or fewer updates at once.",
                ("protocol",),
            )
    return setup


def set_up_source(source: Source, changes: Sequence[str] = ()) -> Setup:
    return set_up(*read_document(source, changes))


def set_up_again(stored: Block, label: str, load: Loader = load_task) -> Setup:
    """The number of actors does not touch the result, so a smaller machine uses fewer."""
    with locating(stored, label):
        resources = Resources.model_validate(stored.get("resources", {}))
    if resources.actors and resources.actors > connection.available().room(resources, grown=True):
        stored["resources"]["actors"] = None
    return set_up(stored, label, load)


def slug(name: str) -> str:
    return re.sub(r"[^\w.=+-]+", "-", name).strip("-.")[:60] or "run"


def new_folder(name: str) -> Path:
    """runs/NAME, or the first of runs/NAME-2, runs/NAME-3 ... that is free."""
    candidates = (Path("runs", slug(name) + (f"-{n}" if n > 1 else "")) for n in count(1))
    return next(path for path in candidates if not path.exists())


def execute(writer: RunWriter, exporter: Exporter | None, show: bool) -> None:
    """Play a run to its end, after the runs that come before it."""
    for earlier in writer.setup.pretraining.values():
        folder = pretraining_folder(writer.folder, earlier)
        if not has_ended(folder):
            folder.mkdir(parents=True, exist_ok=True)
            earlier = RunWriter(folder, earlier)
            earlier.create()
            if show:
                print(f"first the {earlier.scenario.name}", file=sys.stderr)
            play(earlier, exporter, f"{writer.setup.scenario.name}/{folder.name}", show)
    writer.setup = with_pretrained(writer.setup, writer.folder)
    play(writer, exporter, writer.setup.scenario.name, show)


def play(
    writer: RunWriter,
    exporter: Exporter | None,
    label: str,
    show: bool = False,
    *,
    lane: Lane | None = None,
    pause_after: int | None = None,
) -> None:
    """From the folder's checkpoint. `label` names the run in the metrics."""
    checkpoint = writer.rewind()
    done = writer.summary["rounds"]
    with ExitStack() as stack:
        watchers = [stack.enter_context(exporter.watching(label, writer))] if exporter else []
        if show:
            watchers.append(stack.enter_context(display(writer.setup.scenario.rounds, done)))
        connection.ensure_running()
        # Ray may be imported only now, with its safe settings in place.
        from fedray.actors.driver import drive

        lane = lane or Lane(writer.setup.scenario.resources.actors or 1)
        drive(writer, checkpoint, watchers, lane, pause_after)
