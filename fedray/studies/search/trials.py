"""Playing a search's runs. A folder is named by its scenario, so nothing is computed twice, and a
resumed search finds what it has done.
"""

import json
from collections.abc import Sequence
from hashlib import sha256
from pathlib import Path

from fedray.config.setup import Setup
from fedray.monitor.exporter import Exporter
from fedray.runs import files
from fedray.runs.reader import Run
from fedray.runs.writer import decisive
from fedray.studies.prefixes import history
from fedray.studies.executor import Executor, Segment
from fedray.studies.sweep import PREFIXES

TRIALS = "trials"


class Trials:
    def __init__(self, root: Path, exporter: Exporter | None) -> None:
        self.root, self.lanes = root, Executor(root, exporter, ended=lambda _: None)

    def folder(self, setup: Setup) -> Path:
        content = decisive(setup.scenario, with_paths=False), setup.data_fingerprint
        digest = sha256(json.dumps(content).encode()).hexdigest()
        return self.root / TRIALS / digest[:12]

    def play(
        self, setups: Sequence[Setup], shared: int, actors: int | None, until: int | None = None
    ) -> None:
        """Runs that agree in their first `shared` rounds compute those once."""
        prefixes, segments = {}, {}
        for setup in setups:
            folder, parent = self.folder(setup), None
            if _reached(folder, until or setup.scenario.rounds, finished=until is None):
                continue
            if 0 < shared < min(until or setup.scenario.rounds, setup.scenario.rounds):
                parent = self.root / PREFIXES / f"{history(setup.scenario, shared)[:12]}-{shared}"
                if not _reached(parent, shared):
                    prefixes[parent] = Segment(setup, parent, "", actors, pause_after=shared)
            segments[folder] = Segment(setup, folder, "", actors, parent, until)
        self.lanes.run(list(prefixes.values()))
        self.lanes.run(list(segments.values()))

    def run(self, setup: Setup) -> Run:
        return Run(self.folder(setup))

    def midway(self, setup: Setup, metric: str, round_: int) -> float | None:
        """None unless the run is still going then, and its attack has begun."""
        rounds = files.read_lines(self.folder(setup) / files.ROUNDS)[:round_]
        begun = any(record["attacked"] for record in rounds)
        return rounds[-1].get(metric) if begun and len(rounds) == round_ else None


def _reached(folder: Path, round_: int, finished: bool = False) -> bool:
    if not (folder / files.SUMMARY).exists():
        return False
    run = Run(folder)
    return run.complete or (not finished and run.summary["rounds"] >= round_)
