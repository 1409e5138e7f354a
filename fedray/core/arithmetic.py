"""Making a process's floating-point results repeatable.

The package's `__init__` adds MKL_CBWR, which must be set before the first matrix product.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from threadpoolctl import threadpool_limits

from fedray.core.errors import RunError


def pin_arithmetic(threads: int) -> None:
    """The number of threads decides the order of sums, and so their rounding."""
    torch.set_num_threads(threads)
    threadpool_limits(1, "blas")


@contextmanager
def pinned_arithmetic(threads: int) -> Iterator[None]:
    """Pin the arithmetic for a run in the user's process, and restore its settings afterwards."""
    before = torch.get_num_threads(), torch.are_deterministic_algorithms_enabled()
    try:
        with threadpool_limits(user_api="blas"):
            pin_arithmetic(threads)
            yield
    finally:
        torch.set_num_threads(before[0])
        torch.use_deterministic_algorithms(before[1])


def training_device(wants_gpu: bool) -> str:
    if not wants_gpu:
        return "cpu"
    if not torch.cuda.is_available():
        raise RunError(
            f"the run was given a GPU, but torch {torch.__version__} can't use it. Check that "
            "machine's driver and its build of torch, or ask for CPUs with "
            "`resources: {gpus_per_actor: 0}` in a new run."
        )
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    torch.use_deterministic_algorithms(True)
    return "cuda"


def device_name(wants_gpu: bool) -> str:
    if wants_gpu and torch.cuda.is_available():
        return torch.cuda.get_device_name()
    # Another instruction set rounds differently, and training magnifies that.
    return f"cpu ({torch.backends.cpu.get_cpu_capability()})"
