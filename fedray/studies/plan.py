"""A study with every cell validated, and its stored form."""

import json
import sys
from collections.abc import Sequence
from hashlib import sha256
from pathlib import Path
from typing import Any

from fedray import launch
from fedray.actors.cluster.limits import free_memory
from fedray.config.document import Block
from fedray.config.reading import as_document, read_document
from fedray.config.writing import stored_in
from fedray.core.errors import InputError
from fedray.core.settings import updated
from fedray.engine.prepare import TaskCache
from fedray.monitor.cost import describe_cost
from fedray.monitor.summary import aligned
from fedray.runs import extension, files
from fedray.runs.key import PLUGIN_CHANGED, content_key, edited, has_content, run_key
from fedray.runs.reader import Run
from fedray.studies.cell import Cell
from fedray.studies.grid import expand, in_cell
from fedray.studies.growth import StoredRuns, set_aside
from fedray.studies.prefixes import is_clean, plan_prefixes, twin_key

TABLES = (files.STUDY, files.RESULTS, files.STUDY_SUMMARY)


def plan_study(document: Block, source: str, changes: Sequence[str]) -> list[Cell]:
    grid, load, cells = expand(document, source, changes), TaskCache(), []
    for labels, cell in grid:
        with in_cell(labels):
            setup = launch.set_up(cell, source, load, side_by_side=len(grid))
        asked = (cell.get("resources") or {}).get("actors")
        cells.append(Cell.of(labels, setup, asked and int(asked)))
    return cells


def store(folder: Path, name: str, cells: list[Cell], share: bool) -> list[Cell]:
    """Write study.json atomically. The study can then be resumed without its source file.

    Returns the cells in their folders, of which some may hold their run already.
    """
    runs = StoredRuns(folder)
    cells = list(map(runs.place, cells))
    check_unedited([runs.runs.get(cell.folder) for cell in cells])
    keys = [twin_key(cell.setup) for cell in cells]
    clean = [is_clean(cell.setup) for cell in cells]
    twins = {keys[index]: index for index in reversed(range(len(cells))) if clean[index]}
    stored = [
        {
            "folder": cell.folder,
            "labels": cell.labels,
            "twin": None if clean[index] else twins.get(keys[index]),
            "actors": cell.actors,
            "data": content_key(cell.setup),
            "meaning": [cell.key.scenario, cell.key.rounds],
            "scenario": stored_in(folder, cell.setup.scenario),
        }
        for index, cell in enumerate(cells)
    ]
    if (folder / files.STUDY).exists():
        _keep_earlier_tables(folder, stored)
    content = {"format": files.FORMAT, "name": name, "share": share, "cells": stored}
    files.write_json(folder / files.STUDY, content | {"sha256": _digest(stored)})
    return cells


def _keep_earlier_tables(folder: Path, cells: list[dict[str, Any]]) -> None:
    before = files.read_versioned(folder / files.STUDY)["cells"]
    old, new = ([(cell["folder"], cell["labels"]) for cell in own] for own in (before, cells))
    if old != new:
        kept = set_aside(folder, TABLES)
        if left := len(dict(old).keys() - dict(new).keys()):
            print(
                f"{left:,} earlier run(s) are no longer cells of this study. They stay in "
                f"{folder / files.RUNS}, and {kept / files.RESULTS} lists them.",
                file=sys.stderr,
            )


def _digest(cells: list[dict[str, Any]]) -> str:
    return sha256(json.dumps([cell["scenario"] for cell in cells]).encode()).hexdigest()


def was_edited(stored: dict[str, Any]) -> bool:
    return "sha256" in stored and stored["sha256"] != _digest(stored["cells"])


def check_unedited(runs: Sequence[Run | None]) -> None:
    """A study goes by study.json, and would ignore an edit of a cell's own scenario."""
    for run in runs:
        if run and run.key and not extension.is_as_stored(run, None):
            key = run_key(launch.set_up_again(*read_document(run.path / files.SCENARIO)))
            if (key.scenario, key.rounds) != (run.key.scenario, run.key.rounds):
                raise edited(run.path / files.SCENARIO)


def restore(folder: Path, stored: dict[str, Any], changed_plugins: bool = False) -> list[Cell]:
    """With `changed_plugins`, study.json takes the plugins as they are now, and notes that."""
    load, cells, suspect = TaskCache(), [], was_edited(stored)
    for cell in stored["cells"]:
        with in_cell(cell["labels"]):
            setup = launch.set_up_again(as_document(cell["scenario"], folder), "", load)
            key = run_key(setup)
            if suspect and cell["meaning"] != [key.scenario, key.rounds]:
                raise edited(folder / files.STUDY)
            if not has_content(setup, cell["data"]):
                if not has_content(setup, cell["data"], any_plugins=True):
                    raise InputError("the data has changed since the study began, or a plugin has.")
                if not changed_plugins:
                    raise InputError(PLUGIN_CHANGED)
                cell["data"], stored["repeatable"] = content_key(setup), False
        actors = cell["actors"] and setup.scenario.resources.actors
        cells.append(Cell(cell["folder"], cell["labels"], setup, actors, key))
    if stored.get("repeatable") is False:
        files.write_json(folder / files.STUDY, stored)
    return cells


def extended(cells: list[Cell], rounds: int) -> list[Cell]:
    """The same cells with more rounds. They get new folders, and fork from the old ones."""
    load, longer = TaskCache(), []
    for cell in cells:
        with in_cell(cell.labels):
            scenario = updated(cell.setup.scenario, rounds=rounds)
            setup = launch.set_up(as_document(stored_in(Path(), scenario)), "", load, len(cells))
            extension.check_extension(setup.scenario, cell.key.rounds)
        longer.append(Cell.of(cell.labels, setup, cell.actors))
    return longer


def describe_study(cells: list[Cell], folder: Path | None, timed: bool) -> str:
    """With a `folder`, only the cells that it lacks count as work."""
    rows = [
        (axis, " | ".join(dict.fromkeys(str(cell.labels[axis]) for cell in cells)))
        for axis in cells[0].labels
    ]
    new = cells
    if folder is not None:
        runs = StoredRuns(folder)
        new = [cell for cell in map(runs.place, cells) if not runs.has_ended(cell)]
        longer = sum(runs.beginning_of(cell) is not None for cell in new)
        extend = f" ({longer:,} go on from shorter runs)" * bool(longer)
        rows.append(("cells", f"{len(new):,} new{extend}; {folder} has {len(cells) - len(new):,}"))
    total = sum(cell.setup.scenario.rounds for cell in new)
    prefixes, parents = plan_prefixes([cell.setup for cell in new])
    shared = sum(prefix.rounds for prefix in parents.values())
    saved = shared - sum(one.rounds - (one.parent.rounds if one.parent else 0) for one in prefixes)
    most = "at most " * bool(folder and longer)
    rows.append(("rounds", f"{most}{total - saved:,} to compute; shared prefixes save {saved:,}"))
    if timed and new:
        setups = [cell.setup for cell in new]
        rows.append(("cost", describe_cost(setups, free_memory(), 1 - saved / total)))
    return f"A study of {len(cells):,} cells, all valid\n{aligned(rows)}"
