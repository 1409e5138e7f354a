"""Turning a scenario's document into a `Setup` that fits the machines."""

import re
from collections.abc import Sequence
from functools import partial
from itertools import count
from math import ceil
from pathlib import Path

from fedray.actors.cluster import capacity
from fedray.actors.cluster.limits import total_memory
from fedray.actors.cluster.resources import GpuMemory, fit
from fedray.config.defaults import Loader, with_precisions
from fedray.config.document import Block, locating
from fedray.config.reading import Source, read_document
from fedray.config.scenario import Resources
from fedray.config.setup import Setup
from fedray.config.validation import validate
from fedray.core.errors import InputError, under
from fedray.engine.memory import gpu_memory_of_actor, gpu_memory_of_server, memory_needed
from fedray.engine.prepare import TaskCache, prepare
from fedray.runs.init_run import check_init_run, encoding_like
from fedray.runs.migration import migrate_scenario
from fedray.runs.reader import Run, stored_model

# The estimate is rough, so only what exceeds the machine's memory several times over is refused.
MEMORY_MARGIN = 4


def set_up(document: Block, label: str, load: Loader | None = None, side_by_side: int = 1) -> Setup:
    with locating(document, label):
        scenario, plugins = validate(document)
        with under("init"):
            initial = None if scenario.init is None else stored_model(Path(scenario.init))
        init_run = None if scenario.init is None else Run(Path(scenario.init))
        load = load or TaskCache()
        load = encoding_like(init_run, load) if init_run else load
        device, fitted = _device(scenario.resources), partial(_fitted, side_by_side=side_by_side)
        scenario = with_precisions(scenario, partial(capacity.has_bfloat16, device))
        setup = prepare(scenario, load, device, fitted, initial, plugins)
        if init_run:
            with under("init"):
                check_init_run(init_run, setup, load)
        needed = memory_needed(setup, actors=1)
        largest = max(total_memory(), *(node.memory for node in capacity.available().nodes))
        if needed > MEMORY_MARGIN * largest:
            raise InputError(
                f"this needs roughly {needed / 2**30:,.0f} GiB of memory, and the machine has "
                f"{largest / 2**30:,.0f}. Use a smaller model, or fewer updates at once.",
                ("protocol",),
            )
    return setup


def _device(resources: Resources) -> str:
    """Whether a growing cluster has GPUs can be told only when the run's nodes have come."""
    now, actors = capacity.available(), resources.actors or 1
    left_open = resources.device is None and resources.gpus_per_actor is None
    if left_open and now.grows and not now.gpus and now.room(resources) < actors:
        capacity.await_room(actors, resources.threads_per_actor)
        now = capacity.available()
    return now.device_for(resources)


def _fitted(setup: Setup, side_by_side: int) -> Resources:
    calls, memory = setup.scenario.protocol.at_once, None
    if setup.device != "cpu" and setup.plan.stack > 1:
        calls = ceil(calls / setup.plan.stack) + 1  # One more evaluates.
    if setup.device == "cuda":
        needs = gpu_memory_of_actor(setup), gpu_memory_of_server(setup)
        memory = GpuMemory(capacity.gpu_memory(), *needs)
    return fit(setup.scenario.resources, capacity.available(), calls, memory, side_by_side)


def set_up_source(source: Source, changes: Sequence[str] = ()) -> Setup:
    return set_up(*read_document(source, changes))


def set_up_again(stored: Block, label: str, load: Loader | None = None) -> Setup:
    """Set up a stored scenario. A smaller machine uses fewer actors, with the same result."""
    with locating(stored, label):
        resources = Resources.model_validate(stored.get("resources", {}))
    now = capacity.available()
    if resources.actors and resources.actors > now.room(resources) and not now.grows:
        stored["resources"]["actors"] = None
    migrate_scenario(stored)
    return set_up(stored, label, load)


def slug(name: str) -> str:
    return re.sub(r"[^\w.=+-]+", "-", name).strip("-.")[:60] or "run"


def new_folder(name: str) -> Path:
    """runs/NAME, or the first of runs/NAME-2, runs/NAME-3 ... that is free."""
    candidates = (Path("runs", slug(name) + (f"-{n}" if n > 1 else "")) for n in count(1))
    return next(path for path in candidates if not path.exists())
