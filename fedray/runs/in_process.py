"""A whole run in the user's process, where `print`, `breakpoint()` and profilers work."""

import ctypes
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import torch

from fedray.core.arithmetic import device_name, pinned_arithmetic, use_device
from fedray.core.errors import InputError
from fedray.core.plugins import activate
from fedray.engine.in_process import InProcessWorkers
from fedray.runs.checkpoint import Packed
from fedray.runs.progress import Watcher
from fedray.runs.stepper import Stepper
from fedray.runs.writer import RunWriter

MKL_CBWR_BRANCH = MKL_CBWR_OFF = 1


def check_in_process() -> None:
    """MKL reads MKL_CBWR at its first product, and afterwards only its own state can tell."""
    with suppress(OSError, AttributeError):  # A build of torch without MKL.
        library = ctypes.CDLL(str(Path(torch.__file__).with_name("lib") / "libtorch_cpu.so"))
        if library.mkl_serv_cbwr_get(MKL_CBWR_BRANCH) == MKL_CBWR_OFF:
            raise InputError(
                "this process multiplied matrices before it imported fedray, so a run in it would "
                "round differently from one on actors. Import fedray first, or start Python with "
                "MKL_CBWR=AUTO."
            )


def drive_in_process(
    writer: RunWriter,
    checkpoint: Packed | None,
    watchers: Sequence[Watcher],
    pause_after: int | None,
) -> None:
    """Returns when the run ends or pauses. A plugin's exception is raised as it is."""
    setup = writer.setup
    try:
        activate(setup.plugins)
        writer.note_actors(
            [{"node": "in process", "gpus": [], "device": device_name(setup.device)}]
        )
        with pinned_arithmetic(setup.scenario.resources.threads_per_actor):
            use_device(setup.device)
            workers = InProcessWorkers(setup)
            stepper = Stepper(writer.setup, workers, checkpoint)
            while not writer.complete and writer.summary["rounds"] != pause_after:
                writer.record(progress := stepper.advance(pause_after))
                for watch in watchers:
                    watch(progress)
    except BaseException as error:
        with suppress(OSError):
            writer.stop(error)
        raise
