"""The parameter-server actor: it owns the model, the clock and the defense chain."""

import gc
import time
from collections.abc import Sequence
from typing import Any

from fedray.actors.transport.object_store import PluginRef
from fedray.actors.pool import Pool
from fedray.actors.process import describe_process, tune_process
from fedray.actors.cluster.resources import Machine
from fedray.core.blocks import use_helpers
from fedray.engine.simulation import Simulation
from fedray.runs.checkpoint import Packed, pack, unpack
from fedray.runs.progress import Ending, Progress, Telemetry

REPORT_SECONDS = 0.25
EARLY_CHECKPOINT_BYTES = 2**26


class ParameterServer:
    def __init__(self, threads: int) -> None:
        tune_process(threads)
        self.simulation: Simulation | None = None

    def describe(self) -> dict[str, Any]:
        return describe_process()

    def begin(self, reference: PluginRef, clients: Sequence[Any], checkpoint: Packed | None) -> None:
        gc.collect()  # Two large models need not be alive at once.
        setup = reference.open()
        use_helpers(min(len(clients), Machine.here().cores))
        self.pool = Pool(clients, reference.plugins, setup.outline.upload_size)
        simulation = Simulation(setup, self.pool)
        if checkpoint is not None:
            simulation.restore(unpack(checkpoint))
        self.simulation, self.first_round = simulation, simulation.round + 1
        self.saved_at = time.monotonic()

    def advance(self, pause_after: int | None) -> Progress | None:
        """Play rounds for a moment. Real time decides only when they are reported.

        The call that is still queued when the run ends or pauses frees the client actors.
        """
        # Put back only at the end, so that the queued call can't go on from half a round.
        simulation, self.simulation = self.simulation, None
        if simulation is None or simulation.round == pause_after:
            self.pool.close()
            return None
        simulation.phases.restart()
        rounds, updates, checkpoint, ending = [], [], None, None
        report_at = time.monotonic() + REPORT_SECONDS
        while not (checkpoint or ending):
            record, arrived = simulation.play_round()
            rounds.append(record)
            updates += arrived
            if simulation.over:
                tensors, exports = simulation.server.result(), simulation.server.exports()
                ending = Ending(simulation.metrics, tensors, exports, simulation.diverged)
            elif simulation.round == pause_after or self._checkpoint_due(simulation):
                with simulation.phases("checkpoint"):
                    checkpoint, self.saved_at = pack(simulation.snapshot()), time.monotonic()
            elif simulation.round == self.first_round or time.monotonic() > report_at:
                break
        self.simulation = None if ending else simulation
        return Progress(rounds, updates, self._telemetry(simulation), checkpoint, ending)

    def _telemetry(self, simulation: Simulation) -> Telemetry:
        losses, self.pool.losses = self.pool.losses, 0
        passed, simulation.passed = simulation.passed, {}
        return Telemetry(
            round=simulation.round,
            time=time.time(),
            seconds=simulation.phases.restart(),
            passed=passed,
            detection=simulation.detection.rates(),
            actors=len(self.pool.present),
            actor_restarts=losses,
            gpu_bytes=sum(member.gpu_bytes for member in self.pool.present),
        )

    def _checkpoint_due(self, simulation: Simulation) -> bool:
        round_, settings = simulation.round, simulation.scenario.checkpoint
        # An early one, where it is cheap, so that a run that soon diverges has one too.
        early = round_ == 1 and simulation.server.result_bytes < EARLY_CHECKPOINT_BYTES
        if early or (settings.every and round_ % settings.every == 0):
            return True
        return time.monotonic() - self.saved_at >= settings.seconds
