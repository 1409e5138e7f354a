"""The parameter-server actor: it owns the model, the clock and the defense chain."""

import os
import time
from collections.abc import Sequence
from typing import Any

from fedray.actors.parcel import Parcel
from fedray.actors.pool import Pool
from fedray.actors.process import tune_process
from fedray.engine.simulation import Simulation
from fedray.runs.checkpoint import Packed, pack, unpack
from fedray.runs.progress import Ending, Progress

REPORT_SECONDS = 0.25
EARLY_CHECKPOINT_BYTES = 2**26


class ParameterServer:
    def __init__(self, threads: int) -> None:
        tune_process(threads)

    def describe(self) -> dict[str, Any]:
        return {"pid": os.getpid()}

    def begin(self, parcel: Parcel, clients: Sequence[Any], checkpoint: Packed | None) -> None:
        self.__dict__.pop("simulation", None)  # Two large models need not be alive at once.
        self.simulation = Simulation(parcel.open(), Pool(clients, parcel.plugins))
        if checkpoint is not None:
            self.simulation.restore(unpack(checkpoint))
        self.failed = False
        self.saved_at = time.monotonic()
        self.first_round = self.simulation.round + 1

    def advance(self, pause_after: int | None) -> Progress | None:
        """Play rounds for a moment. Real time decides only when they are reported."""
        simulation = self.simulation
        if self.failed or simulation.over or simulation.round == pause_after:
            return None
        # Until the end of this call, so that the queued one can't go on from half a round.
        self.failed = True
        progress = Progress([], [], {})
        report_at = time.monotonic() + REPORT_SECONDS
        while True:
            record, updates = simulation.play_round()
            progress.rounds.append(record)
            progress.updates += updates
            if simulation.over:
                tensors, exports = simulation.server.result(), simulation.server.exports()
                progress.ending = Ending(simulation.metrics, tensors, exports, simulation.diverged)
                break
            if simulation.round == pause_after or self._checkpoint_due():
                progress.checkpoint, self.saved_at = pack(simulation.snapshot()), time.monotonic()
                break
            if simulation.round == self.first_round or time.monotonic() > report_at:
                break
        progress.detection = simulation.detection.rates()
        self.failed = False
        return progress

    def _checkpoint_due(self) -> bool:
        round_, settings = self.simulation.round, self.simulation.scenario.checkpoint
        # An early one, where it is cheap, so that a run that soon diverges has one too.
        early = round_ == 1 and self.simulation.server.result_bytes < EARLY_CHECKPOINT_BYTES
        if early or (settings.every and round_ % settings.every == 0):
            return True
        return time.monotonic() - self.saved_at >= settings.seconds
