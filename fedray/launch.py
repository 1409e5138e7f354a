"""From a scenario or a folder to a running run."""

import re
from collections.abc import Sequence
from contextlib import ExitStack
from itertools import count
from pathlib import Path

from fedray.actors import cluster
from fedray.actors.resources import fit
from fedray.config.document import Block, locating
from fedray.config.reading import Source, read_document
from fedray.engine.prepare import Loader, load_task, prepare
from fedray.engine.scenario import Scenario
from fedray.engine.setup import Setup
from fedray.monitor.display import display
from fedray.monitor.exporter import Exporter
from fedray.runs import files
from fedray.runs.writer import RunWriter


def set_up(document: Block, label: str, load: Loader = load_task) -> Setup:
    with locating(document, label):
        setup = prepare(Scenario.model_validate(document), load)
        fit(setup.scenario.resources, cluster.available(), setup.scenario.protocol.at_once)
    return setup


def set_up_source(source: Source, changes: Sequence[str] = ()) -> Setup:
    return set_up(*read_document(source, changes))


def set_up_stored(folder: Path, load: Loader = load_task) -> Setup:
    """The number of actors does not touch the result, so a smaller machine uses fewer."""
    document, label = read_document(folder / files.SCENARIO)
    with locating(document, label):
        resources = Scenario.model_validate(document).resources
    if resources.actors and resources.actors > cluster.available().room(resources):
        document["resources"]["actors"] = None
    return set_up(document, label, load)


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
        from fedray.actors import driver, team

        [hired] = team.hire(driver.shape_of(scenario.resources))
        driver.drive(hired, writer, checkpoint, watchers)
        team.release(hired)
