"""The engine in this process and without a folder, keeping every upload and model version."""

from collections import defaultdict
from dataclasses import dataclass, replace

import pandas as pd

from fedray.engine.in_process import InProcessWorkers
from fedray.engine.simulation import Simulation
from fedray.runs.checkpoint import pack, unpack
from support.scenarios import set_up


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
