"""Settings of an actor's process."""

import ctypes
import gc
import os
import platform
from contextlib import suppress
from typing import Any

import ray

from fedray.core.arithmetic import pin_arithmetic
from fedray.runs.key import installed_versions

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3


def tune_process(threads: int) -> None:
    pin_arithmetic(threads)
    # A full collection would walk all of torch.
    gc.freeze()
    if platform.libc_ver()[0] == "glibc":
        # Or every step's tensors go back to the system and are faulted in again.
        # Those above 32 MB still go back, as keeping them doubles a large model's memory.
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_THRESHOLD, 2**25)
        libc.mallopt(M_TRIM_THRESHOLD, 2**31 - 1)


def yield_to_server() -> None:
    """Or an actor that a call wakes would take the server's core before it has called the rest."""
    with suppress(AttributeError, OSError):  # Linux only, and a sandbox may forbid it.
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))


def describe_process() -> dict[str, Any]:
    node = ray.get_runtime_context().get_node_id()
    return {"pid": os.getpid(), "node": node, "versions": installed_versions()}
