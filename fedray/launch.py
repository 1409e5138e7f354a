"""From a scenario or a folder to a running run."""

import re
from collections.abc import Sequence
from contextlib import ExitStack
from itertools import count
from pathlib import Path

import psutil

from fedray.actors import cluster
from fedray.actors.resources import fit
from fedray.config.document import Block, locating
from fedray.config.reading import Source, read_document
from fedray.config.validation import validate
from fedray.core.errors import InputError, under
from fedray.engine.memory import memory_needed
from fedray.engine.prepare import Loader, load_task, prepare
from fedray.engine.scenario import Resources
from fedray.engine.setup import Setup
from fedray.monitor.display import display
from fedray.monitor.exporter import Exporter
from fedray.runs.reader import stored_model
from fedray.runs.writer import RunWriter

# The estimate is rough, so only what exceeds the machine several times over is refused.
HOPELESS = 4


def set_up(document: Block, label: str, load: Loader = load_task, side_by_side: int = 1) -> Setup:
    with locating(document, label):
        scenario, plugins = validate(document)
        with under("init"):
            initial = None if scenario.init is None else stored_model(Path(scenario.init))
        setup = prepare(scenario, load, initial, plugins)
        fit(scenario.resources, cluster.available(), scenario.protocol.at_once * side_by_side)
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
    if resources.actors and resources.actors > cluster.available().room(resources):
        stored["resources"]["actors"] = None
    return set_up(stored, label, load)


def slug(name: str) -> str:
    return re.sub(r"[^\w.=+-]+", "-", name).strip("-.")[:60] or "run"


def new_folder(name: str) -> Path:
    """runs/NAME, or the first of runs/NAME-2, runs/NAME-3 ... that is free."""
    candidates = (Path("runs", slug(name) + (f"-{n}" if n > 1 else "")) for n in count(1))
    return next(path for path in candidates if not path.exists())


def execute(writer: RunWriter, exporter: Exporter | None, show: bool) -> None:
    checkpoint = writer.rewind()
    scenario, done = writer.setup.scenario, writer.summary["rounds"]
    with ExitStack() as stack:
        watchers = [exporter.watcher(scenario.name, done)] if exporter else []
        if show:
            watchers.append(stack.enter_context(display(scenario.rounds, done)))
        cluster.ensure_running()
        # Ray may be imported only now, with its safe settings in place.
        from fedray.actors.driver import drive

        drive(writer, checkpoint, watchers)
