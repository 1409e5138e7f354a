"""Making a process's floating-point results repeatable.

The package's `__init__` adds MKL_CBWR, which must be set before the first matrix product.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from threadpoolctl import threadpool_limits

from fedray.core.errors import RunError

# Its settings are properties that its type hints leave out.
deterministic: Any = torch.utils.deterministic


def pin_arithmetic(threads: int) -> None:
    """The number of threads decides the order of sums, and so their rounding."""
    torch.set_num_threads(threads)
    threadpool_limits(1, "blas")


@contextmanager
def pinned_arithmetic(threads: int) -> Iterator[None]:
    """Pin the arithmetic for a run in the user's process, and restore its settings afterwards."""
    before = torch.get_num_threads(), torch.are_deterministic_algorithms_enabled()
    fills = deterministic.fill_uninitialized_memory
    try:
        with threadpool_limits(user_api="blas"):
            pin_arithmetic(threads)
            yield
    finally:
        torch.set_num_threads(before[0])
        torch.use_deterministic_algorithms(before[1])
        deterministic.fill_uninitialized_memory = fills


def use_device(device: str) -> None:
    """Make the device's arithmetic repeatable. Raises RunError if this process can't use it."""
    if device == "cpu":
        return
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    try:
        # Norms and distances need float64.
        torch.zeros(1, dtype=torch.float64, device=device).item()
    except Exception as error:
        raise RunError(
            f"the run was given the device {device}, but torch {torch.__version__} can't use it "
            f"({str(error).strip().splitlines()[0][:150]}). Check that machine's driver and its "
            "build of torch, or ask for CPUs with `resources: {device: cpu}` in a new run."
        ) from error
    torch.use_deterministic_algorithms(True)
    deterministic.fill_uninitialized_memory = False


def device_name(device: str) -> str:
    if device == "cpu":
        # Another instruction set rounds differently, and training magnifies that.
        return f"cpu ({torch.backends.cpu.get_cpu_capability()})"
    is_gpu = device == "cuda" and torch.cuda.is_available()
    return torch.cuda.get_device_name() if is_gpu else device


def computes_bfloat16(device: str) -> bool:
    """Whether this machine's device has instructions for it, and torch uses them."""
    if device != "cpu":
        is_gpu = device == "cuda" and torch.cuda.is_available()
        return is_gpu and torch.cuda.is_bf16_supported(including_emulation=False)
    found: dict[str, Any] = getattr(torch.cpu, "get_capabilities", dict)()
    has_instructions = any(found.get(name) for name in ("avx512_bf16", "amx_bf16", "bf16"))
    uses_onednn = torch.backends.mkldnn.is_available() and torch.backends.mkldnn.enabled
    return bool(has_instructions and uses_onednn and torch.ops.mkldnn._is_mkldnn_bf16_supported())
