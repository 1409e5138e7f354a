"""The parameter-server actor: it owns the model, the virtual clock and the defense chain."""

import gc
from collections.abc import Sequence
from typing import Any

from fedray.actors.cluster.resources import Machine
from fedray.actors.pool import Pool
from fedray.actors.process import describe_process, tune_process
from fedray.actors.transport.object_store import PluginRef
from fedray.core.blocks import use_helpers
from fedray.runs.checkpoint import Packed
from fedray.runs.progress import Progress
from fedray.runs.stepper import Stepper


class ParameterServer:
    def __init__(self, threads: int) -> None:
        tune_process(threads)
        self.stepper: Stepper | None = None

    def describe(self) -> dict[str, Any]:
        return describe_process()

    def begin(self, stored: PluginRef, clients: Sequence[Any], checkpoint: Packed | None) -> None:
        gc.collect()  # Two large models need not be alive at once.
        setup = stored.open()
        use_helpers(min(len(clients), Machine.here().cores))
        self.pool = Pool(clients, stored.plugins, setup.plan.payload.size)
        self.stepper = Stepper(setup, self.pool, checkpoint)

    def advance(self, pause_after: int | None) -> Progress | None:
        """The call that is still queued when the run ends or pauses frees the client actors."""
        # Put back only at the end, so that after an exception the queued call can't go on.
        stepper, self.stepper = self.stepper, None
        if stepper is None or stepper.simulation.round == pause_after:
            self.pool.close()
            return None
        progress = stepper.advance(pause_after)
        self.stepper = None if progress.ending else stepper
        return progress
