"""fedray from Python. Bad input raises `fedray.InputError`, a ValueError."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from fedray import launch
from fedray.config.document import locating
from fedray.config.reading import Source, as_document, read_document
from fedray.core.errors import InputError
from fedray.monitor.exporter import Exporter, serving
from fedray.monitor.plan import describe_plan
from fedray.policies.standalone import Defended, Defense, defend_rows
from fedray.runs import files
from fedray.runs.reader import Run
from fedray.runs.writer import RunWriter
from fedray.studies import plan
from fedray.studies.study import Study
from fedray.studies.sweep import Sweep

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
    setup = launch.set_up_source(scenario, changes)
    with _claimed(out, setup.scenario.name, metrics_port) as (folder, exporter):
        writer = RunWriter(folder, setup)
        writer.create()
        launch.execute(writer, exporter, progress)
    return Run(folder)


def sweep(
    study: Source,
    out: Folder | None = None,
    *,
    changes: Sequence[str] = (),
    share: bool = True,
    metrics_port: int | None = None,
    progress: bool = False,
) -> Study:
    """Run every cell of a scenario's `sweep`. One that fails is recorded, and the rest go on.

    With `share`, rounds that several cells have in common are computed once.
    """
    document, label = read_document(study, changes)
    cells = plan.plan_study(document, label, changes)
    name = str(document.get("name", "study"))
    with _claimed(out, name, metrics_port) as (folder, exporter):
        plan.store(folder, name, cells, share)
        Sweep(folder, cells, share, exporter, progress).run()
    return Study(folder)


@contextmanager
def _claimed(
    out: Folder | None, name: str, metrics_port: int | None
) -> Iterator[tuple[Path, Exporter | None]]:
    folder = launch.new_folder(name) if out is None else Path(out).expanduser()
    files.check_unused(folder)
    with serving(metrics_port) as exporter, files.locked(folder):
        files.check_unused(folder)
        yield folder, exporter


def resume(
    folder: Folder, *, metrics_port: int | None = None, progress: bool = False
) -> Run | Study:
    """Continue a run or a study from its checkpoints. What has ended is left as it is."""
    stored = load(folder)
    if isinstance(stored, Run) and stored.complete:
        return stored
    with serving(metrics_port) as exporter, files.locked(stored.path):
        stored = load(folder)
        if isinstance(stored, Study):
            cells = [] if stored.complete else plan.restore(stored.stored)
            Sweep(stored.path, cells, stored.stored["share"], exporter, progress).run()
        elif not stored.complete:
            setup = launch.set_up_again(*read_document(stored.path / files.SCENARIO))
            launch.execute(RunWriter(stored.path, setup), exporter, progress)
    return load(folder)


def load(folder: Folder) -> Run | Study:
    path = Path(folder).expanduser()
    return Study(path) if (path / files.STUDY).exists() else Run(path)


def report(folder: Folder) -> Path:
    """Write report.html into the folder of a run or a study, and return its path."""
    from fedray.studies.report import write_report

    try:
        return write_report(load(folder))
    except OSError as error:
        raise InputError(f"can't make a report in {folder}: {error}") from error


def train_detector(shadows: Folder, out: Folder) -> str:
    """Fit k-FedShield's detector to the loss curves of a run or a study, and say to how many."""
    from fedray.studies import shadow

    stored = load(shadows)
    runs = stored.runs if isinstance(stored, Study) else [stored]
    try:
        return shadow.train_detector([r for r in runs if r and r.complete], Path(out).expanduser())
    except OSError as error:
        raise InputError(f"can't write {out}: {error.strerror}.") from error


def check(scenario: Source, *, changes: Sequence[str] = ()) -> str:
    """Validate a scenario or a study against its data and this machine, and describe the plan."""
    document, label = read_document(scenario, changes)
    if document.get("sweep") is None:
        return describe_plan(launch.set_up(document, label))
    cells = plan.plan_study(document, label, changes)
    last = f"Its last cell ({plan.caption(cells[-1].labels)}):\n{describe_plan(cells[-1].setup)}"
    return f"{plan.describe_study(cells)}\n\n{last}"


def defend(
    updates: Tensor,
    chain: Sequence[Mapping[str, Any] | str],
    *,
    seed: int | None = 0,
    model: Tensor | None = None,
    trusted: Tensor | None = None,
) -> Defended:
    """Apply a defense chain to an [n, d] matrix, as round 1 of a run would. Needs no Ray.

    Logits go in as [n, public rows, classes]. `model` is the global model that FLAME adds to
    the updates, and `trusted` the server's own update for FLTrust and AFLGuard.

    The same seed gives the same noise: in a loop of your own, pass the round's number, or None
    for fresh noise each time.
    """
    document = as_document({"defense": chain})
    with locating(document, ""):
        return defend_rows(
            torch.as_tensor(updates), Defense.model_validate(document), seed, model, trusted
        )
