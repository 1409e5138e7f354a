"""Turning a scenario's document into a `Setup` that fits the machines."""

import re
from collections.abc import Sequence
from itertools import count
from pathlib import Path

import psutil

from fedray.actors.cluster import connection
from fedray.actors.cluster.resources import fit
from fedray.config.defaults import Loader
from fedray.config.document import Block, locating
from fedray.config.reading import Source, read_document
from fedray.config.scenario import Resources
from fedray.config.setup import Setup
from fedray.config.validation import validate
from fedray.core.errors import InputError, under
from fedray.engine.memory import memory_needed
from fedray.engine.prepare import TaskCache, prepare
from fedray.runs.init_run import check_init_run, encoding_like
from fedray.runs.reader import Run, stored_model

# The estimate is rough, so only what exceeds the machine's memory several times over is refused.
MEMORY_MARGIN = 4


def set_up(document: Block, label: str, load: Loader | None = None, side_by_side: int = 1) -> Setup:
    def fitted(resources: Resources, at_once: int) -> Resources:
        return fit(resources, connection.available(), at_once * side_by_side)

    with locating(document, label):
        scenario, plugins = validate(document)
        with under("init"):
            initial = None if scenario.init is None else stored_model(Path(scenario.init))
        init_run = None if scenario.init is None else Run(Path(scenario.init))
        load = load or TaskCache()
        load = encoding_like(init_run, load) if init_run else load
        setup = prepare(scenario, load, fitted, initial, plugins)
        if init_run:
            with under("init"):
                check_init_run(init_run, setup, load)
        needed, available = memory_needed(setup, actors=1), psutil.virtual_memory().total
        if needed > MEMORY_MARGIN * available:
            raise InputError(
                f"this needs roughly {needed / 2**30:,.0f} GiB of memory, and the machine has "
                f"{available / 2**30:,.0f}. Use a smaller model, or fewer updates at once.",
                ("protocol",),
            )
    return setup


def set_up_source(source: Source, changes: Sequence[str] = ()) -> Setup:
    return set_up(*read_document(source, changes))


def set_up_again(stored: Block, label: str, load: Loader | None = None) -> Setup:
    """Set up a stored scenario. A smaller machine uses fewer actors, with the same result."""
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
