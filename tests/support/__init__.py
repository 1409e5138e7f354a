"""The real engine with its client half in this process, for tests that need no Ray."""

import json
import os
import subprocess
import sys
import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd
import psutil
import pytest
import torch

from fedray import launch
from fedray.engine.in_process import InProcessWorkers
from fedray.engine.simulation import Simulation
from fedray.runs.checkpoint import pack, unpack

ROOT = Path(__file__).parents[2]
FEDRAY = [sys.executable, "-m", "fedray"]


def tiny(**changes):
    return {
        "rounds": 4,
        "data": "digits",
        "model": {"hidden": [12]},
        "clients": {"count": 12},
        "protocol": {"kind": "sync", "per_round": 6},
    } | changes


def attackers(attack, clients=None, group=None, **entry):
    schedule = [{"attack": attack, **entry}]
    return [{"clients": clients or {"count": 3}, "schedule": schedule, **(group or {})}]


def set_up(scenario, *changes):
    return launch.set_up_source(scenario, changes)


class RecordingWorkers(InProcessWorkers):
    """Keeps a copy of each upload. With `calls`, it splits each batch of jobs as actors would."""

    def __init__(self, calls=1):
        super().__init__()
        self.calls, self.log = calls, []

    def work(self, jobs, versions):
        work, shares = super().work, (jobs[first :: self.calls] for first in range(self.calls))
        uploads = [upload for share in shares if share for upload in work(share, versions)]
        self.log += [replace(upload, values=upload.values.copy()) for upload in uploads]
        return uploads


@dataclass
class Outcome:
    simulation: Simulation
    rounds: pd.DataFrame
    updates: pd.DataFrame
    versions: list
    """The one before round 1, then the one after each round."""

    @property
    def final(self):
        return self.simulation.metrics

    @property
    def bits(self):
        return b"".join(array.tobytes() for array in self.simulation.exchange.result().values())

    def uploads(self, round_):
        """What that round's clients computed, before any attack rewrote it, in arrival order."""
        computed = defaultdict(list)
        for upload in self.simulation.workers.log:
            computed[upload.job.client] += [upload.values] * (upload.job.number is not None)
        rows = self.updates.assign(nth=self.updates.groupby("client").cumcount())
        return [computed[row.client][row.nth] for row in rows.itertuples() if row.round == round_]


def simulate(scenario, *changes, actors=1, restart_every=None):
    """With `restart_every`, only a checkpoint passes from one stretch of rounds to the next."""
    return play(set_up(scenario, *changes), actors, restart_every)


def play(setup, actors=1, restart_every=None):
    models = {
        name: play(one).simulation.exchange.result() for name, one in setup.pretraining.items()
    }
    setup = replace(setup, pretraining={}, pretrained=models)
    simulation = Simulation(setup, RecordingWorkers(actors))
    rounds, updates, versions = [], [], [simulation.exchange.version]
    while not simulation.over:
        if restart_every and simulation.round and simulation.round % restart_every == 0:
            state = unpack(pack(simulation.snapshot()))
            simulation = Simulation(setup, RecordingWorkers(actors))
            simulation.restore(state)
        record, arrived = simulation.play_round()
        rounds.append(record)
        updates += arrived
        versions.append(simulation.exchange.version)
    return Outcome(simulation, pd.DataFrame(rounds), pd.DataFrame(updates), versions)


def shared(relative):
    """A path from the FEDRAY_DATA folder; the test is skipped without it."""
    root = os.environ.get("FEDRAY_DATA")
    if not root or not (Path(root) / relative).exists():
        pytest.skip(f"needs {relative} under FEDRAY_DATA")
    return Path(root) / relative


def reference(method):
    content = json.loads(shared("../reference/aggregators.json").read_text())
    cases = [case for case in content["cases"] if case["method"] == method]
    assert cases
    return [(case, content["inputs"][case["input"]]) for case in cases]


def double(values):
    return torch.tensor(values, dtype=torch.float64)


def command(*arguments, **options):
    return subprocess.run(
        [*FEDRAY, *map(str, arguments)], capture_output=True, text=True, timeout=600, **options
    )


def wait_for(condition, process=None, seconds=180):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline and (process is None or process.poll() is None)
        time.sleep(0.02)


def descendants(actor):
    """This process's own Ray actors of that class."""
    found = []
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            found += [child] * (f"ray::{actor}" in " ".join(child.cmdline()))
    return found
