"""Making a process's floating-point results repeatable."""

import os

import torch


def pin_arithmetic(threads: int) -> None:
    """Call it before the process multiplies its first matrices."""
    # Otherwise MKL's rounding follows a matrix's alignment, and so a client's slot in a stack.
    os.environ.setdefault("MKL_CBWR", "AUTO")
    # The number of threads decides the order of sums.
    torch.set_num_threads(threads)
