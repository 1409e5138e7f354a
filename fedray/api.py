"""fedray from Python. Bad input raises `fedray.InputError`, a ValueError."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from fedray import launch
from fedray.config.document import locating
from fedray.config.reading import Source, read_document
from fedray.monitor.exporter import serving
from fedray.monitor.plan import describe_plan
from fedray.policies.standalone import Defended, Defense, defend_rows
from fedray.runs import files
from fedray.runs.reader import Run
from fedray.runs.writer import RunWriter

Folder = str | os.PathLike[str]


def run(
    scenario: Source,
    out: Folder | None = None,
    *,
    changes: Sequence[str] = (),
    metrics_port: int | None = None,
    progress: bool = False,
) -> Run:
    """Run a scenario, given as a path, a bundled name or a dict, into a new folder.

    Each of `changes` is `key=value`, as for `--set`. Ray and the actors stay up for the next
    call, and end with the process.
    """
    if out is not None:
        files.check_unused(Path(out).expanduser())
    setup = launch.set_up_source(scenario, changes)
    folder = launch.new_folder(setup.scenario.name) if out is None else Path(out).expanduser()
    with serving(metrics_port) as exporter, files.locked(folder):
        files.check_unused(folder)
        writer = RunWriter(folder, setup)
        writer.create()
        launch.execute(writer, exporter, progress)
    return Run(folder)


def resume(folder: Folder, *, metrics_port: int | None = None, progress: bool = False) -> Run:
    """Continue from the last checkpoint. A run that has ended is left as it is."""
    path = Path(folder).expanduser()
    if Run(path).status not in files.COMPLETE:
        with serving(metrics_port) as exporter, files.locked(path):
            if Run(path).status not in files.COMPLETE:
                launch.execute(RunWriter(path, launch.set_up_stored(path)), exporter, progress)
    return Run(path)


def load(folder: Folder) -> Run:
    return Run(Path(folder).expanduser())


def check(scenario: Source, *, changes: Sequence[str] = ()) -> str:
    """Validate a scenario against its data and this machine, and describe the plan."""
    return describe_plan(launch.set_up_source(scenario, changes))


def defend(
    updates: Tensor, chain: Sequence[Mapping[str, Any] | str], *, seed: int | None = 0
) -> Defended:
    """Apply a defense chain to an [n, d] matrix, as round 1 of a run would. Needs no Ray.

    The same seed gives the same noise: in a loop of your own, pass the round's number, or None
    for fresh noise each time.
    """
    document, _ = read_document({"defense": chain})
    with locating(document, ""):
        return defend_rows(torch.as_tensor(updates), Defense.model_validate(document), seed)
