"""The parameter-server actor: it owns the model, the virtual clock and the defense chain."""

import gc
import os
import sys
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from fedray.actors.cluster.limits import usable_cores
from fedray.actors.output import Output
from fedray.actors.pool import Pool
from fedray.actors.process import describe_process, tune_process
from fedray.actors.transport.object_store import ObjectStore, PluginRef
from fedray.core.arithmetic import use_device
from fedray.core.blocks import using_threads
from fedray.runs.checkpoint import Packed
from fedray.runs.progress import Progress
from fedray.runs.stepper import Stepper

SWITCH_SECONDS = 0.001


class ParameterServer:
    def __init__(self, threads: int, gpus: Sequence[str]) -> None:
        """It shares the card of one of its client actors, and reserves none of its own."""
        if gpus:
            os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(gpus)
        tune_process(threads)
        # The threads that talk to the client actors must not wait long for the interpreter.
        sys.setswitchinterval(SWITCH_SECONDS)
        self.output = Output("server").install()
        self.stepper: Stepper | None = None
        self.pool: Pool | None = None

    def describe(self) -> dict[str, Any]:
        return describe_process()

    def printed(self) -> list[str]:
        return self.output.take()

    def begin(self, stored: PluginRef, clients: Sequence[Any], checkpoint: Packed | None) -> None:
        gc.collect()  # Two large models need not be alive at once.
        self.output.begin_run()
        store = ObjectStore()
        setup, unpack_task = store.get(stored)
        setup = replace(setup, task=unpack_task()) if unpack_task else setup
        use_device(setup.server_device)
        self.threads = min(len(clients), usable_cores())
        self.pool = Pool(clients, setup, store, self.output)
        self.stepper = Stepper(setup, self.pool, checkpoint)

    def advance(self, pause_after: int | None) -> Progress | None:
        """The call that is still queued when the run ends or pauses frees the client actors."""
        # Put back only at the end, so that after an exception the queued call can't go on.
        stepper, self.stepper = self.stepper, None
        if stepper is None or stepper.simulation.round == pause_after:
            if self.pool:
                self.pool.close()
            self.pool = None
            return None
        # The client actors' cores are idle while a round is aggregated.
        with using_threads(self.threads):
            progress = stepper.advance(pause_after)
        progress.printed = self.output.take()
        self.stepper = None if progress.ending else stepper
        return progress
