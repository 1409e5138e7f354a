"""Checks that the run named by `init` fits this run's data, and has not seen its test rows."""

from collections import Counter
from collections.abc import Iterable
from hashlib import blake2b
from pathlib import Path
from typing import Any

import numpy as np

from fedray.config.defaults import Loader
from fedray.config.setup import Setup
from fedray.core.errors import InputError
from fedray.runs import files
from fedray.runs.reader import Run
from fedray.tasks.tabular.data import Tabular
from fedray.tasks.task import AnyData, Data, Task

SPLIT_KEYS = [key for key in Data.model_fields if key != "kind"]
SOURCE_KEYS = ("kind", "path", "test_path", "hub", "subset", "sheet")
EVALUATED = ("test", "validation")
SAMPLE = 256


class _TableWithInitEncoding(Data):
    """A table with the init run's encoding. It is a `Data` so that a study loads it only once."""

    table: AnyData
    encoding: dict[str, Any]

    def load(self, owner_column: str | None) -> Task:
        assert isinstance(self.table, Tabular)
        return self.table.load(owner_column, self.encoding)


def encoding_like(init_run: Run, load: Loader) -> Loader:
    """Wrap a loader so that tables get the same inputs and classes as in the init run."""

    def load_like(data: Data, owner_column: str | None) -> Task:
        if isinstance(data, Tabular) and "columns" in init_run.data:
            data = _TableWithInitEncoding(kind=data.kind, table=data, encoding=init_run.data)
        return load(data, owner_column)

    return load_like


def check_init_run(init_run: Run, setup: Setup, load: Loader) -> None:
    if init_run.data.get("vocabulary_sha256") != setup.task.description.get("vocabulary_sha256"):
        raise InputError("that run had another vocabulary, so its weights stand for other words.")
    for run in _init_chain(init_run):
        if run.data["sha256"] == setup.task.fingerprint:
            continue
        who = "that run" if run is init_run else f"that run began from {run.path}, which"
        before = {key: run.scenario["data"].get(key) for key in SPLIT_KEYS}
        changed = {
            k: value for k, value in before.items() if value != getattr(setup.scenario.data, k)
        }
        if changed and _split_leaks(run, setup, load, changed):
            settings = ", ".join(f"data.{key}: {files.to_json(v)}" for key, v in changed.items())
            raise InputError(
                f"{who} trained on rows that are held out here. Split the data as it did "
                f"({settings}), or run it again with this split."
            )
        if _sample_leaks(run, setup):
            raise InputError(
                f"{who} trained on rows that are held out here. Give this run test rows that the "
                "other has not seen, and leave its training rows out of any validation rows."
            )


def training_sample(task: Task) -> list[str]:
    """Digests of some training rows, which a later run looks for among its held-out rows."""
    count = len(task.splits["train"])
    return _digests(task, "train", np.linspace(0, count - 1, min(SAMPLE, count), dtype=int))


def _stored_path(run: Run, path: str | None) -> Path | None:
    return (run.path / path).resolve() if path else None


def _init_chain(run: Run) -> list[Run]:
    runs = [run]
    while folder := _stored_path(runs[-1], runs[-1].scenario.get("init")):
        if not (folder / files.DATA).exists() or any(folder.samefile(one.path) for one in runs):
            break
        runs.append(Run(folder))
    return runs


def _split_leaks(run: Run, setup: Setup, load: Loader, changed: dict[str, Any]) -> bool:
    """Split this run's data as the other run did, and look for its training rows among ours."""
    scenario = setup.scenario
    assert scenario.model is not None
    try:
        data = scenario.data.model_copy(update=changed)
        before = scenario.model.adapt(load(data, scenario.clients.partition.owner_column()))
    except InputError:
        return False  # The other run's settings do not fit this data, so it had other data.
    same_sizes = run.data["rows"] == {name: len(rows) for name, rows in before.splits.items()}
    if before.fingerprint != run.data["sha256"] and not (same_sizes and _same_source(run, setup)):
        return False
    # Equal rows can occur in both splits by chance, so rows are counted.
    newly_held = _counted(setup.task, *EVALUATED) - _counted(before, *EVALUATED, "public")
    return not newly_held.keys().isdisjoint(_counted(before, "train", "trusted"))


def _sample_leaks(run: Run, setup: Setup) -> bool:
    """Whether the other run's sample is held out here, as after a file grew or was shuffled."""
    task = setup.task
    if not (theirs := run.data.get("training_sample")):
        # A run that stored no sample also let copies of a row fall on both sides.
        return bool(task.description.get("repeated_rows")) and _same_source(run, setup)
    held, trained = _counted(task, *EVALUATED), _counted(task, "train")
    by_chance = np.mean([trained[digest] > 1 for digest in training_sample(task)]) * len(theirs)
    return bool(sum(digest in held for digest in theirs) > 2 * by_chance + 5)


def _same_source(run: Run, setup: Setup) -> bool:
    ours, theirs = setup.scenario.data.model_dump(mode="json"), run.scenario["data"]
    keys = SOURCE_KEYS if ours.get("path") or ours.get("hub") else ours.keys() - SPLIT_KEYS
    return all(
        _stored_path(run, ours.get(key)) == _stored_path(run, theirs[key])
        if key.endswith("path")
        else ours.get(key) == theirs[key]
        for key in keys
        if key in theirs
    )


def _counted(task: Task, *splits: str) -> Counter[str]:
    return Counter(
        digest
        for split in splits
        for digest in _digests(task, split, range(len(task.splits[split])))
    )


def _digests(task: Task, split: str, rows: Iterable[int]) -> list[str]:
    # Rows of next-token data are offsets into a corpus, and mean nothing in another.
    corpus, examples = task.description.get("tokens_sha256", "").encode(), task.splits[split]
    return [
        blake2b(
            corpus + examples.inputs[row].tobytes() + examples.labels[row].tobytes(), digest_size=8
        ).hexdigest()
        for row in rows
    ]
