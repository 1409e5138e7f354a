"""Writing a run folder, so that it can be read and resumed at any moment."""

import os
import shutil
import sys
import time
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from fedray.config.setup import Setup
from fedray.config.writing import plain, stored_in, to_yaml
from fedray.core.errors import InputError
from fedray.evaluation.detection import areas
from fedray.evaluation.privacy import account
from fedray.runs import fairness, figures, files, journal, validity
from fedray.runs.checkpoint import Packed, load_checkpoint, save_checkpoint
from fedray.runs.clients import add_accuracies, write_clients
from fedray.runs.key import RunKey, check_same_run, run_key, versions
from fedray.runs.plugin_copies import set_aside, write_copies
from fedray.runs.progress import Ending, Progress

LOGS = (files.ROUNDS, files.JOURNAL, files.TELEMETRY)
CHECKPOINTS = (files.STATE, files.PREVIOUS_STATE)
CHECKPOINTED = (
    "actors",
    "rounds",
    "shared_rounds",
    "virtual_time",
    "updates",
    "bytes_up",
    "bytes_down",
    "detection",
    "repeatable",
    "plugins_changed_after",
    *validity.counts([]),
)


class RunWriter:
    """The caller holds the folder's lock."""

    def __init__(self, folder: Path, setup: Setup, changed_plugins: bool = False) -> None:
        """With `changed_plugins` it goes on from a checkpoint that other plugins have made."""
        self.folder, self.setup, self.changed_plugins = folder, setup, changed_plugins
        self.key = run_key(setup)
        self._start_counting()

    def _start_counting(self) -> None:
        self.summary: dict[str, Any] = {
            "format": files.FORMAT,
            "name": self.setup.scenario.name,
            # This is the status that remains if the process is killed.
            "status": "interrupted",
            "reason": None,
            "rounds": 0,
            "shared_rounds": 0,
            "virtual_time": 0.0,
            "updates": 0,
            "bytes_up": 0,
            "bytes_down": 0,
            **validity.counts([]),
            "caveat": None,
            "repeatable": True,
            "plugins_changed_after": [],
            "final": {},
            "last_mean": {},
            "per_client": {},
            "detection": dict.fromkeys(("precision", "recall", "false_positive_rate")),
            "defense_bytes": None,
            "privacy": None,
            "model_sha256": None,
            "updates_per_second": None,
            "actors": [],
            "server_node": None,
            "versions": versions(self.setup),
            "key": self.key._asdict(),
            "scenario_sha256": None,
        }
        self.timed = {"updates": 0, "seconds": 0.0}
        self.last_report: float | None = None

    def create(self) -> None:
        self.describe()
        write_copies(self.folder, self.setup.plugins)

    def describe(self) -> None:
        """Write the scenario, and the summary of a run that is yet to go on."""
        self.folder.mkdir(parents=True, exist_ok=True)
        scenario = stored_in(self.folder, self.setup.scenario)
        files.write_text(self.folder / files.SCENARIO, to_yaml(scenario))
        self.summary["scenario_sha256"] = files.digest(self.folder / files.SCENARIO)
        self._write_summary()

    @property
    def has_checkpoint(self) -> bool:
        return any((self.folder / name).exists() for name in CHECKPOINTS)

    def fork(self, prefix: Path) -> None:
        """Take over the checkpoint, if any, of a run whose rounds so far are this one's too."""
        try:
            packed, notes = load_checkpoint(prefix / files.STATE)
        except InputError:
            return
        (self.folder / files.STATE).parent.mkdir(exist_ok=True)
        for name, length in notes["logs"].items():
            shutil.copyfile(prefix / name, self.folder / name)
            os.truncate(self.folder / name, length)
        for round_, path in files.recorded_rounds(prefix).items():
            if round_ <= notes["summary"]["rounds"]:
                (self.folder / files.VECTORS).mkdir(exist_ok=True)
                shutil.copyfile(path, self.folder / files.VECTORS / path.name)
        self.summary |= notes["summary"] | {"shared_rounds": notes["summary"]["rounds"]}
        self.save(packed)

    def rewind(self) -> Packed | None:
        """Truncate the logs to the newest intact checkpoint, and return it if there is one."""
        packed, lengths = None, dict.fromkeys(LOGS, 0)
        # After a lost server the file may have edits, which this run did not follow.
        followed = self.summary["scenario_sha256"] or files.digest(self.folder / files.SCENARIO)
        self._start_counting()
        self.summary["scenario_sha256"] = followed
        if found := self._newest_checkpoint():
            packed, notes = found
            lengths, self.timed = notes["logs"], notes["timed"]
            self.summary |= notes["summary"]
        (self.folder / files.STATE).parent.mkdir(exist_ok=True)
        for name, length in lengths.items():
            with (self.folder / name).open("ab") as log:
                log.truncate(length)
        (self.folder / files.UPDATES).unlink(missing_ok=True)
        for round_, path in files.recorded_rounds(self.folder).items():
            if round_ > self.summary["rounds"]:
                path.unlink()
        if found:
            self._note_changes(*found)
        else:
            write_copies(self.folder, self.setup.plugins)
        self._write_summary()
        write_clients(self.folder, self.setup)
        return packed

    def _newest_checkpoint(self) -> tuple[Packed, dict[str, Any]] | None:
        """Skip damaged checkpoints. Runs are deterministic, so an older one only costs time."""
        for path in filter(Path.exists, (self.folder / name for name in CHECKPOINTS)):
            try:
                packed, notes = load_checkpoint(path)
            except InputError as error:
                problem = str(error)
            else:
                source = self.folder / files.SCENARIO
                check_same_run(RunKey(*notes["key"]), self.key, source, self.changed_plugins)
                if all(_size(self.folder / log) >= size for log, size in notes["logs"].items()):
                    return packed, notes
                problem = f"the logs have lost rows since {path} was written"
            print(f"warning: {problem}. Its rounds are computed again.", file=sys.stderr)
            path.unlink()
        return None

    def _note_changes(self, packed: Packed, notes: dict[str, Any]) -> None:
        stored, key, done = RunKey(*notes["key"]), self.key, self.summary["rounds"]
        if stored.versions != key.versions:
            self._unrepeatable("a run on two sets of versions")
        if stored.plugins != key.plugins:
            self._unrepeatable(f"a run whose plugins changed after round {done}")
            self.summary["plugins_changed_after"] = sorted(
                {*self.summary["plugins_changed_after"], done}
            )
            set_aside(self.folder, done)
            write_copies(self.folder, self.setup.plugins)
            self.save(packed)

    def _unrepeatable(self, what: str) -> None:
        print(f"warning: {what} is not repeatable.", file=sys.stderr)
        self.summary["repeatable"] = False

    def note_actors(self, actors: list[dict[str, Any]], server_node: str | None = None) -> None:
        devices = {actor["device"] for actor in (*self.summary["actors"], *actors)}
        if len(devices) > 1:
            self._unrepeatable(f"a run on {sorted(devices)}")
        self.summary |= {"actors": actors, "server_node": server_node}

    def record(self, progress: Progress) -> None:
        for round_, rows in progress.vectors.items():
            (self.folder / files.VECTORS).mkdir(exist_ok=True)
            path = self.folder / files.VECTORS / f"round-{round_}.safetensors"
            files.write_tensors(path, {"updates": rows})
        lines = "".join(files.to_json(record) + "\n" for record in progress.rounds)
        self._append(files.ROUNDS, lines.encode(), progress)
        self._append(files.JOURNAL, journal.encode(progress.updates), progress)
        if progress.ending:
            scores = journal.scores(self.folder / files.JOURNAL)
            progress.telemetry.detection |= areas(scores, self.setup.scenario.defense)
        measured = files.to_json(asdict(progress.telemetry)) + "\n"
        self._append(files.TELEMETRY, measured.encode(), progress)
        self._count(progress)
        if progress.ending:
            self._finish(progress.ending)
        elif progress.checkpoint:
            self.save(progress.checkpoint)

    def _append(self, name: str, content: bytes, progress: Progress) -> None:
        with (self.folder / name).open("ab") as log:
            log.write(content)
            if progress.checkpoint:
                log.flush()
                os.fsync(log.fileno())

    def _count(self, progress: Progress) -> None:
        now = time.perf_counter()
        if self.last_report is not None:
            self.timed["updates"] += len(progress.updates)
            self.timed["seconds"] += now - self.last_report
            self.summary["updates_per_second"] = self.timed["updates"] / self.timed["seconds"]
        self.last_report = now
        self.summary["rounds"] = progress.rounds[-1]["round"]
        self.summary["virtual_time"] = progress.rounds[-1]["virtual_time"]
        self.summary["updates"] += len(progress.updates)
        for key in ("bytes_up", "bytes_down"):
            self.summary[key] += sum(record[key] for record in progress.rounds)
        for key, count in validity.counts(progress.rounds).items():
            self.summary[key] += count
        self.summary["detection"] = progress.telemetry.detection

    def save(self, packed: Packed) -> None:
        notes = {
            "key": self.key,
            "logs": {name: (self.folder / name).stat().st_size for name in LOGS},
            "timed": self.timed,
            "summary": {key: self.summary[key] for key in CHECKPOINTED},
        }
        if (self.folder / files.STATE).exists():
            (self.folder / files.STATE).replace(self.folder / files.PREVIOUS_STATE)
        save_checkpoint(self.folder / files.STATE, packed, notes)
        self._write_summary()

    def _finish(self, ending: Ending) -> None:
        tensors = {name: np.asarray(array, order="C") for name, array in ending.tensors.items()}
        files.write_tensors(self.folder / files.MODEL, tensors)
        for name, content in ending.exports.items():
            (self.folder / name).parent.mkdir(exist_ok=True)
            with files.replacing(self.folder / name) as partial:
                partial.write_bytes(content.data)
        self.summary["model_sha256"] = files.digest(self.folder / files.MODEL)
        rounds, diverged = files.read_lines(self.folder / files.ROUNDS), bool(ending.diverged)
        self.summary |= {"final": ending.final, "defense_bytes": ending.defense_bytes}
        self.summary["last_mean"] = figures.last_means(rounds, list(ending.final), diverged)
        if ending.client_accuracies is not None:
            add_accuracies(self.folder, ending.client_accuracies)
            self.summary["per_client"] = fairness.accuracy_figures(ending.client_accuracies)
        attacks, best = journal.attacks(self.folder / files.JOURNAL), ending.final.get("best_round")
        self.summary["caveat"] = validity.caveat(plain(self.setup.scenario), rounds, attacks, best)
        if privacy := account(self.setup, self.summary["rounds"]):
            self.summary["privacy"] = privacy._asdict()
        self.close("diverged" if ending.diverged else "finished", ending.diverged)
        if not diverged:
            limit = self.setup.scenario.checkpoint.keep_mib * 2**20
            kept = 0 < _size(self.folder / files.STATE) <= limit
            for name in (files.PREVIOUS_STATE,) if kept else (*CHECKPOINTS, files.JOURNAL):
                (self.folder / name).unlink(missing_ok=True)

    def stop(self, error: BaseException) -> None:
        """Record that the run ended early."""
        if self.complete:
            return
        if isinstance(error, Exception):
            self.close("failed", f"{type(error).__name__}: {error}")
        else:
            self.close("interrupted", None)

    def close(self, status: str, reason: str | None) -> None:
        journal.to_parquet(self.folder / files.JOURNAL, self.folder / files.UPDATES)
        self.summary |= {"status": status, "reason": reason}
        self._write_summary()

    @property
    def complete(self) -> bool:
        return self.summary["status"] in files.COMPLETE

    def _write_summary(self) -> None:
        files.write_json(self.folder / files.SUMMARY, self.summary)


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0
