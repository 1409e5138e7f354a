"""fedray from Python. Bad input raises `fedray.InputError`, a ValueError.

Whatever needs torch is imported inside the functions, so that a wrong key is reported at once, and
stored results open without it.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from fedray.config.document import Block
from fedray.config.keys import check_keys
from fedray.config.reading import Source, read_document
from fedray.core.errors import InputError, RunError
from fedray.monitor.address import LOOPBACK
from fedray.runs import files
from fedray.studies.grid import caption, expand, in_cell

if TYPE_CHECKING:
    from torch import Tensor

    from fedray.config.setup import Setup
    from fedray.policies.defenses.chain import Defended
    from fedray.runs.reader import Run
    from fedray.studies.audit.stored import Audit, Leaderboard
    from fedray.studies.executor import Options
    from fedray.studies.search.stored import Search
    from fedray.studies.study import Study

Folder = str | os.PathLike[str]


def run(
    scenario: Source,
    out: Folder | None = None,
    *,
    changes: Sequence[str] = (),
    address: str | None = None,
    in_process: bool = False,
    metrics_port: int | None = None,
    metrics_host: str = LOOPBACK,
    progress: bool = False,
) -> Run:
    """Run a scenario, given as a path, a bundled name or a dict, into a new folder.

    Each of `changes` is `key=value`, as for `--set`. With no `address` it starts a private Ray.
    Ray and the actors stay up for the next call, and end with the process.
    With `in_process` it uses no Ray and gives the same bits, so debuggers and profilers work.
    """
    document, label = _read(scenario, changes)
    from fedray import launch
    from fedray.runs.reader import Run
    from fedray.runs.writer import RunWriter
    from fedray.studies.executor import Executor

    _connect(address, in_process)
    setup = launch.set_up(document, label)
    with (
        _options(metrics_port, metrics_host, progress, in_process) as options,
        _output_folder(out, setup.scenario.name) as folder,
    ):
        RunWriter(folder, setup).create()
        Executor(folder, options).run_alone(setup)
    return Run(folder)


def sweep(
    study: Source,
    out: Folder | None = None,
    *,
    changes: Sequence[str] = (),
    share: bool = True,
    address: str | None = None,
    in_process: bool = False,
    metrics_port: int | None = None,
    metrics_host: str = LOOPBACK,
    progress: bool = False,
) -> Study:
    """Run every cell of a scenario's `sweep`. One that fails is recorded, and the rest go on.

    With `share`, rounds that several cells have in common are computed once. If `out` holds a
    study already, only the cells that it lacks are computed.
    """
    document, label = _read(study, changes)
    from fedray.studies import plan
    from fedray.studies.study import Study
    from fedray.studies.sweep import run_study

    _connect(address, in_process)
    cells = plan.plan_study(document, label, changes)
    name = str(document.get("name", "study"))
    with (
        _options(metrics_port, metrics_host, progress, in_process) as options,
        _output_folder(out, name, files.STUDY) as folder,
    ):
        run_study(folder, plan.store(folder, name, cells, share), share, options)
    return Study(folder)


def search(
    study: Source,
    out: Folder | None = None,
    *,
    changes: Sequence[str] = (),
    address: str | None = None,
    in_process: bool = False,
    metrics_port: int | None = None,
    metrics_host: str = LOOPBACK,
    progress: bool = False,
) -> Search:
    """Run the scenario's `search`, and evaluate the winner on test rows with fresh seeds.

    If `out` holds a search already, the trials that it has are not run again.
    """
    document, label = _read(study, changes)
    from fedray.studies.search import runner
    from fedray.studies.search.stored import Search

    _connect(address, in_process)
    problems, name = (
        runner.plan_search(document, label, changes),
        str(document.get("name", "search")),
    )
    with (
        _options(metrics_port, metrics_host, progress, in_process) as options,
        _output_folder(out, name, files.SEARCH) as folder,
    ):
        runner.store(folder, name, document, problems)
        runner.SearchRunner(folder, options).run(name, problems)
    return Search(folder)


def audit(
    scenario: Source,
    out: Folder | None = None,
    *,
    changes: Sequence[str] = (),
    address: str | None = None,
    in_process: bool = False,
    metrics_port: int | None = None,
    metrics_host: str = LOOPBACK,
    progress: bool = False,
) -> Audit | Leaderboard:
    """Run the standard suite of attacks against the scenario's defense.

    With a `sweep`, each cell is audited, and the result is a leaderboard. If `out` holds an audit
    already, the runs that it has are not computed again.
    """
    document, label = _read(scenario, changes)
    from fedray.studies.audit import runner
    from fedray.studies.auditing import audit_and_report

    _connect(address, in_process)
    subjects = runner.plan_audit(document, label, changes)
    with (
        _options(metrics_port, metrics_host, progress, in_process) as options,
        _output_folder(out, f"{document.get('name', 'run')}-audit", files.AUDIT_PLAN) as folder,
    ):
        runner.store(folder, document, subjects)
        audit_and_report(folder, subjects, options)
    return _load_audit(folder)


def leaderboard(
    defense: str | Sequence[Mapping[str, Any] | str] | None = None,
    out: Folder | None = None,
    *,
    name: str | None = None,
    plugins: Sequence[Folder] = (),
    address: str | None = None,
    in_process: bool = False,
    progress: bool = False,
) -> Leaderboard:
    """Write the bundled leaderboard's page. A `defense` is audited in its settings, and joins
    it."""
    from fedray.studies.audit import bundled
    from fedray.studies.audit.stored import PAGE, Leaderboard
    from fedray.studies.report import write_report

    folder, entries = Path(out or "").expanduser(), bundled.stored().entries
    if defense is not None:
        document, _ = bundled.document_for(defense, name, list(map(Path, plugins)))
        own = audit(document, out, address=address, in_process=in_process, progress=progress)
        assert isinstance(own, Leaderboard)
        folder, entries = own.path, entries + own.entries
    write_report(board := Leaderboard(folder, entries), folder / PAGE)
    return board


def _read(source: Source, changes: Sequence[str]) -> tuple[Block, str]:
    document, label = read_document(source, changes)
    if "torch" in sys.modules:
        # Validation is then as quick, and knows the kinds that this process has defined.
        return document, label
    if document.get("sweep") is None:
        check_keys(document, label)
    else:
        for labels, cell in expand(document, label, changes, each_once=True):
            with in_cell(labels):
                check_keys(cell, label)
    return document, label


@contextmanager
def _options(port: int | None, host: str, progress: bool, in_process: bool) -> Iterator[Options]:
    from fedray.monitor.exporter import serving
    from fedray.studies.executor import Options

    with serving(port, host) as exporter:
        yield Options(exporter, progress, in_process)


def _connect(address: str | None, in_process: bool) -> None:
    from fedray.actors.cluster import connection
    from fedray.runs.in_process import check_in_process

    if not in_process:
        connection.join(address)
    elif address is not None:
        raise InputError("a run in this process uses no cluster. Leave out the address.")
    else:
        check_in_process()


@contextmanager
def _output_folder(out: Folder | None, name: str, index: str | None = None) -> Iterator[Path]:
    """A new or empty one, or one that has the file `index` and may grow."""
    from fedray import launch
    from fedray.actors.cluster import connection
    from fedray.studies.growth import check_can_grow

    folder = launch.new_folder(name) if out is None else Path(out).expanduser()
    if connection.in_ray_job() and "runtime_resources" in folder.absolute().parts:
        raise InputError("Ray deletes a job's working directory. Give --out an absolute path.")
    check_can_grow(folder, index)
    with _working_in(folder):
        check_can_grow(folder, index)
        yield folder


@contextmanager
def _working_in(folder: Path) -> Iterator[None]:
    with files.locked(folder):
        try:
            yield
        except OSError as error:
            raise RunError(
                f"can't write in {folder}: {error}. Free some space, and resume."
            ) from error


def resume(
    folder: Folder,
    *,
    changes: Sequence[str] = (),
    changed_plugins: bool = False,
    address: str | None = None,
    in_process: bool = False,
    metrics_port: int | None = None,
    metrics_host: str = LOOPBACK,
    progress: bool = False,
) -> Run | Study | Audit | Leaderboard:
    """Continue a run, a study, a search or an audit from its checkpoints. Finished runs are kept.

    `changes=["rounds=N"]` extends a run or a study, to the bits that it would have had with N
    rounds from the start. With `changed_plugins` a run or a study goes on with its plugins as they
    are now, as after a crash was mended. Its folder records that, and it is no longer repeatable.
    """
    from fedray.runs.extension import is_as_stored
    from fedray.runs.reader import Run
    from fedray.studies import resuming

    path, rounds = Path(folder).expanduser(), resuming.rounds_asked(changes)
    is_run = not files.index_in(path)
    if is_run and (stored := Run(path)).complete and is_as_stored(stored, rounds):
        return stored
    _connect(address, in_process)
    with _options(metrics_port, metrics_host, progress, in_process) as options, _working_in(path):
        resuming.resume(path, rounds, replace(options, changed_plugins=changed_plugins))
    return load(folder)


def load(folder: Folder) -> Run | Study | Audit | Leaderboard:
    path = Path(folder).expanduser()
    return _load_audit(path) if _is_audit(path) else _load_runs(path)


def _is_audit(path: Path) -> bool:
    return (path / files.AUDIT_PLAN).exists() or (path / files.AUDIT).exists()


def _load_audit(path: Path) -> Audit | Leaderboard:
    from fedray.studies.audit.stored import Audit, Leaderboard

    return Leaderboard.open(path) if (path / files.LEADERBOARD).exists() else Audit(path)


def _load_runs(folder: Folder) -> Run | Study:
    from fedray.runs.reader import Run
    from fedray.studies.search.stored import Search
    from fedray.studies.study import Study

    path = Path(folder).expanduser()
    if _is_audit(path):
        raise InputError(f"{path} holds an audit. Name one of the runs in its audit.json.")
    if (path / files.SEARCH).exists():
        return Search(path)
    return Study(path) if (path / files.STUDY).exists() else Run(path)


def report(
    folder: Folder | Sequence[Folder],
    out: Folder | None = None,
    *,
    spread: Literal["std", "interval"] = "std",
    target: float | None = None,
) -> Path:
    """Write a report on a run or a study, or on several side by side, and return its path.

    `out` is by default report.html in the one folder, or comparison.html here. Tables show the
    standard deviation over seeds, or the 95% interval. `target` is the accuracy (or Dice, or R2)
    to which times are measured; by default nine tenths of the best.
    """
    from fedray.studies.comparison import Comparison
    from fedray.studies.report import Style, write_report

    style = Style(spread, target)
    paths = [folder] if isinstance(folder, str | os.PathLike) else list(folder)
    subject = load(paths[0]) if len(paths) == 1 else Comparison(list(map(_load_runs, paths)))
    usual = subject.path / "report.html" if len(paths) == 1 else Path("comparison.html")
    try:
        return write_report(subject, Path(out or usual).expanduser().absolute(), style)
    except OSError as error:
        raise InputError(f"can't write {out or usual}: {error}") from error


def export(folder: Folder) -> Path:
    """Write a run's or a study's metrics as OpenMetrics, for Prometheus to backfill."""
    from fedray.monitor.backfill import open_metrics
    from fedray.studies.study import Study

    stored = _load_runs(folder)
    runs = (
        {f"{stored.path.name}/{run.path.name}": run for run in stored.runs if run}
        if isinstance(stored, Study)
        else {stored.summary["name"]: stored}
    )
    try:
        with files.replacing(target := stored.path / "metrics.om") as partial:
            partial.write_bytes(open_metrics(runs))
    except OSError as error:
        raise InputError(f"can't export {folder}: {error}") from error
    return target


def train_detector(shadows: Folder, out: Folder) -> str:
    """Fit k-FedShield's detector to the loss curves of a run or a study, and return a summary."""
    from fedray.studies.study import Study

    # Imported by name, as no other package may depend on `papers`.
    shadow = import_module("fedray.papers.k_fedshield.shadow")
    stored = _load_runs(shadows)
    runs = stored.runs if isinstance(stored, Study) else [stored]
    try:
        ended = [run for run in runs if run and run.complete]
        return str(shadow.train_detector(ended, Path(out).expanduser()))
    except OSError as error:
        raise InputError(f"can't write {out}: {error.strerror}.") from error


def check(
    scenario: Source,
    out: Folder | None = None,
    *,
    changes: Sequence[str] = (),
    address: str | None = None,
    timed: bool = True,
) -> str:
    """Validate a scenario or a study against its data and the machines, and describe the plan.

    With a study's folder as `out`, it says how many cells are new. If `timed`, it trains for a few
    steps to estimate the cost.
    """
    document, label = _read(scenario, changes)
    from fedray import launch
    from fedray.actors.cluster import connection, limits
    from fedray.monitor.cost import describe_cost
    from fedray.monitor.plan import describe_plan
    from fedray.studies import plan
    from fedray.studies.growth import check_can_grow

    def with_cost(setup: Setup) -> str:
        return describe_plan(setup, describe_cost([setup], limits.free_memory()) if timed else None)

    connection.join(address)
    index, folder = _index_for(document), None if out is None else Path(out).expanduser()
    if folder:
        check_can_grow(folder, index)
    if index == files.AUDIT_PLAN:
        from fedray.studies.audit.runner import describe, plan_audit

        subjects = plan_audit(document, label, changes)
        return f"{describe(subjects)}\n\n{with_cost(subjects[-1].base)}"
    if index == files.SEARCH:
        from fedray.studies.search import runner

        problems = runner.plan_search(document, label, changes)
        return f"{runner.describe(problems)}\n\n{with_cost(problems[-1].base)}"
    if index is None:
        return with_cost(launch.set_up(document, label))
    cells = plan.plan_study(document, label, changes)
    last = f"Its last cell ({caption(cells[-1].labels)}):\n{describe_plan(cells[-1].setup)}"
    return f"{plan.describe_study(cells, folder, timed)}\n\n{last}"


def _index_for(document: Block) -> str | None:
    """The file that marks the kind of folder which this document is written for."""
    sweep = document.get("sweep")
    if document.get("search") is not None:
        return files.SEARCH
    if document.get("audit") is not None and not (isinstance(sweep, dict) and sweep.get("seed")):
        return files.AUDIT_PLAN
    return None if sweep is None else files.STUDY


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
    from fedray.defense import Defense

    defended = Defense(chain, seed=seed, model=model)(updates, trusted=trusted)
    if defended.skipped:
        raise InputError(f"there is no aggregate: {defended.skipped}.")
    return defended
