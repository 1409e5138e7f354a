"""Random streams, each a function of its name alone."""

from collections.abc import Iterator
from contextlib import contextmanager
from hashlib import blake2b
from typing import Any

import numpy as np
import torch
from numpy.random.bit_generator import ISeedSequence

from fedray.core.blocks import FEWEST_SHARED_COLUMNS, over_blocks


class _Hashed(ISeedSequence):
    """Seeds from a hash. NumPy's SeedSequence would cost as much as a small client's step."""

    def __init__(self, name: str) -> None:
        self.digest = blake2b(name.encode()).digest()

    def generate_state(self, n_words: int, dtype: Any = np.uint32) -> Any:
        return np.frombuffer(self.digest, dtype, n_words)


def stream(seed: int, purpose: str, *ids: int | str) -> np.random.Generator:
    """The stream for one purpose. Drawing from one never affects another."""
    name = "\0".join(map(str, (seed, purpose, *ids)))
    return np.random.Generator(np.random.PCG64(_Hashed(name)))  # type: ignore[arg-type]


def normal_like(tensor: torch.Tensor, rng: np.random.Generator) -> torch.Tensor:
    """Standard normal noise with the tensor's shape and type. Every device gets the same."""
    noise = np.empty(tensor.shape, dtype=np.float32)
    if noise.ndim and noise.shape[-1] >= FEWEST_SHARED_COLUMNS:
        # A stream for each block, so that several threads can draw.
        seed, flat = int(rng.integers(2**63)), noise.reshape(-1)

        def draw(block: slice) -> None:
            stream(seed, "block", block.start).standard_normal(dtype=np.float32, out=flat[block])

        over_blocks(draw, noise.size, FEWEST_SHARED_COLUMNS // 4)
    else:
        rng.standard_normal(dtype=np.float32, out=noise)
    return torch.from_numpy(noise).to(tensor)


@contextmanager
def torch_seeded(rng: np.random.Generator, device: str = "cpu") -> Iterator[None]:
    """Seed torch's global generators from `rng` temporarily, as layers take no generator."""
    seed, kind = int(rng.integers(2**63)), torch.device(device).type
    backend = None if kind == "cpu" else torch.get_device_module(kind)
    devices = [backend.current_device()] if backend else []
    with torch.random.fork_rng(devices, device_type=kind if backend else "cuda"):
        torch.default_generator.manual_seed(seed)
        if backend:
            backend.manual_seed_all(seed)
        yield
