"""A study with every cell validated, and its stored form."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fedray import launch
from fedray.config.document import Block
from fedray.config.reading import as_document
from fedray.config.setup import Setup
from fedray.config.writing import stored_in
from fedray.core.errors import InputError
from fedray.engine.prepare import TaskCache
from fedray.monitor.summary import aligned
from fedray.runs import files
from fedray.runs.key import content_key, has_content
from fedray.runs.writer import PLUGIN_CHANGED
from fedray.studies.grid import Label, expand, in_cell
from fedray.studies.prefixes import is_clean, plan_prefixes, twin_key


@dataclass(frozen=True)
class Cell:
    folder: str
    labels: dict[str, Label]
    setup: Setup
    actors: int | None
    """The number that the study asked for. With None the executor chooses."""


def plan_study(document: Block, source: str, changes: Sequence[str]) -> list[Cell]:
    grid, load, cells = expand(document, source, changes), TaskCache(), []
    for index, (labels, cell) in enumerate(grid):
        with in_cell(labels):
            setup = launch.set_up(cell, source, load, side_by_side=len(grid))
        folder = (
            f"{index:0{len(str(len(grid) - 1))}}-{launch.slug('_'.join(map(str, labels.values())))}"
        )
        asked = (cell.get("resources") or {}).get("actors")
        cells.append(Cell(f"runs/{folder}", labels, setup, asked and int(asked)))
    return cells


def store(folder: Path, name: str, cells: list[Cell], share: bool) -> None:
    """Write study.json atomically. The study can then be resumed without its source file."""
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
            "scenario": stored_in(folder, cell.setup.scenario),
        }
        for index, cell in enumerate(cells)
    ]
    content = {"format": files.FORMAT, "name": name, "share": share, "cells": stored}
    files.write_json(folder / files.STUDY, content)


def restore(folder: Path, stored: dict[str, Any], changed_plugins: bool = False) -> list[Cell]:
    """With `changed_plugins`, study.json takes the plugins as they are now, and notes that."""
    load, cells = TaskCache(), []
    for cell in stored["cells"]:
        with in_cell(cell["labels"]):
            setup = launch.set_up_again(as_document(cell["scenario"], folder), "", load)
            if not has_content(setup, cell["data"]):
                if not has_content(setup, cell["data"], any_plugins=True):
                    raise InputError("the data has changed since the study began, or a plugin has.")
                if not changed_plugins:
                    raise InputError(PLUGIN_CHANGED)
                cell["data"], stored["repeatable"] = content_key(setup), False
        actors = cell["actors"] and setup.scenario.resources.actors
        cells.append(Cell(cell["folder"], cell["labels"], setup, actors))
    if stored.get("repeatable") is False:
        files.write_json(folder / files.STUDY, stored)
    return cells


def describe_study(cells: list[Cell]) -> str:
    rows = [
        (axis, " | ".join(dict.fromkeys(str(cell.labels[axis]) for cell in cells)))
        for axis in cells[0].labels
    ]
    total = sum(cell.setup.scenario.rounds for cell in cells)
    prefixes, parents = plan_prefixes([cell.setup for cell in cells])
    shared = sum(prefix.rounds for prefix in parents.values())
    saved = shared - sum(one.rounds - (one.parent.rounds if one.parent else 0) for one in prefixes)
    rows.append(("rounds", f"{total - saved:,} to compute; shared prefixes save {saved:,}"))
    return f"A study of {len(cells):,} cells, all valid\n{aligned(rows)}"
