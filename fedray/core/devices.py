"""Moving values between the host and a torch device.

Tensors are used inside a process, and NumPy at its edges. On a GPU each copy to the host waits for
all earlier work, so values are moved in as few copies as possible.
"""

import warnings
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import psutil
import torch
from torch import Tensor

from fedray.core.arrays import Array

Values = Tensor | Array
Device = str | torch.device

RESIDENT_SHARE = 0.2
"""The share of a process's device memory that a data split, or all clients' states, may take."""


def as_tensor(values: Values, device: Device | None = None) -> Tensor:
    """It may share the memory of `values`, which may be read-only. So only read it."""
    if not isinstance(values, Tensor):
        if values.flags.writeable:
            values = torch.from_numpy(values)
        else:
            with warnings.catch_warnings(action="ignore"):
                values = torch.from_numpy(values)
    return values if device is None else values.to(device)


def to_host(tensors: Sequence[Tensor]) -> list[Array]:
    """Tensors of one type as arrays, with a single copy from their device."""
    if tensors and tensors[0].dtype in (torch.bfloat16, torch.float16):
        tensors = [tensor.float() for tensor in tensors]
    if len(tensors) < 2 or tensors[0].is_cpu:
        return [tensor.detach().cpu().numpy() for tensor in tensors]
    flat = torch.cat([tensor.detach().reshape(-1) for tensor in tensors]).cpu()
    parts = flat.split([tensor.numel() for tensor in tensors])
    return [part.view(tensor.shape).numpy() for part, tensor in zip(parts, tensors, strict=True)]


def host_state(state: Any) -> Any:
    """Nested dicts, with arrays in place of their tensors."""
    if isinstance(state, dict):
        return {key: host_state(value) for key, value in state.items()}
    return state.cpu().numpy() if isinstance(state, Tensor) else state


def on_device(state: Any, device: Device) -> Any:
    """Nested dicts, lists and tuples, with their tensors on the device."""
    if type(state) is dict:
        return {key: on_device(value, device) for key, value in state.items()}
    if type(state) in (list, tuple):
        return type(state)(on_device(value, device) for value in state)
    return state.to(device) if isinstance(state, Tensor) else state


@lru_cache(maxsize=256)
def constant(values: tuple[float, ...], dtype: torch.dtype, device: torch.device) -> Tensor:
    """A small vector that many steps read, and that is copied to the device only once."""
    return torch.tensor(values, dtype=dtype).to(device)


def split_on(device: Device, parts: Sequence[Array]) -> Sequence[Tensor]:
    """Arrays that differ only in length as tensors on the device, with a single copy."""
    if not parts:
        return []
    return torch.split(as_tensor(np.concatenate(parts), device), [len(part) for part in parts])


def fits_on(device: str, size: int) -> bool:
    """Whether so many bytes may stay on the device for a whole run. It never changes a result."""
    if device == "cuda":
        share = torch.cuda.get_per_process_memory_fraction()
        memory = int(share * torch.cuda.get_device_properties().total_memory)
    else:
        memory = psutil.virtual_memory().total
    return size <= RESIDENT_SHARE * memory
