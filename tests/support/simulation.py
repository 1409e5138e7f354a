"""The engine in this process and without a folder, keeping every upload and model version."""

from collections import defaultdict
from dataclasses import dataclass, replace

import pandas as pd

from fedray.core.jobs import Upload
from fedray.engine.in_process import InProcessWorkers
from fedray.engine.simulation import Simulation
from fedray.runs.checkpoint import pack, unpack
from support.scenarios import set_up


class RecordingWorkers(InProcessWorkers):
    """Keeps a copy of each upload. With several `actors` it works as they would: a part of the
    backlog at a time, out of order, and with evaluations left for later.
    """

    def __init__(self, setup, actors=1):
        super().__init__(setup)
        self.actors, self.overlaps, self.log = actors, actors > 1, []

    def exchange(self, backlog, versions, wait):
        share = slice(None, None, self.actors)
        training, evaluation = backlog.training[share][::-1], backlog.evaluation[share][::-1]
        taken, results = super().exchange(
            replace(backlog, training=training, evaluation=evaluation), versions, wait
        )
        uploads = [one for one in results if isinstance(one, Upload)]
        self.log += [replace(one, values=_copied(one.values)) for one in uploads]
        return taken, results


def _copied(tensor):
    return tensor.cpu().numpy().copy()


@dataclass
class Outcome:
    simulation: Simulation
    rounds: pd.DataFrame
    updates: pd.DataFrame
    versions: list
    """The one before round 1, then the one after each round."""

    @property
    def final(self):
        return self.simulation.evaluator.metrics

    @property
    def bits(self):
        return b"".join(array.tobytes() for array in self.simulation.exchange.result().values())

    def uploads(self, round_):
        """What that round's clients computed, before any attack rewrote it, in arrival order."""
        computed = defaultdict(list)
        for upload in sorted(self.simulation.workers.log, key=lambda one: one.job.serial):
            computed[upload.job.client].append(upload.values)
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
    simulation = Simulation(setup, RecordingWorkers(setup, actors))
    rounds, updates, versions = [], [], [_copied(simulation.exchange.version)]
    while not simulation.over:
        if restart_every and simulation.round and simulation.round % restart_every == 0:
            state = unpack(pack(simulation.snapshot()))
            simulation = Simulation(setup, RecordingWorkers(setup, actors))
            simulation.restore(state)
        simulation.play_round()
        restarts = restart_every and simulation.round % restart_every == 0
        for record, arrived, _ in simulation.evaluator.finished(wait=simulation.over or restarts):
            rounds.append(record)
            updates += arrived
        versions.append(_copied(simulation.exchange.version))
    return Outcome(simulation, pd.DataFrame(rounds), pd.DataFrame(updates), versions)
