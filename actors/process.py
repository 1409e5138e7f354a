"""Settings of an actor's process."""

import ctypes
import platform

from fedray.core.arithmetic import pin_arithmetic

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3


def tune_process(threads: int) -> None:
    pin_arithmetic(threads)
    if platform.libc_ver()[0] == "glibc":
        # Or every step's tensors go back to the system and are faulted in again.
        # Those above 32 MB still go back, as keeping them doubles a large model's memory.
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_THRESHOLD, 2**25)
        libc.mallopt(M_TRIM_THRESHOLD, 2**31 - 1)
