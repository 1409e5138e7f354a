"""Memory that the server shares with the client actors on its own node, for their uploads.

It spares a small round most of its transport, and a large one its fresh pages. The memory has no
name, so the system frees it with its last process, however that ends.
"""

import mmap
import os
import weakref
from heapq import heappop, heappush
from typing import NamedTuple

import numpy as np

from fedray.actors.transport.local import Handle
from fedray.core.arrays import Array


class Address(NamedTuple):
    handle: Handle
    width: int

    def open(self) -> Array:
        with open(self.handle.open(os.O_RDWR), "r+b") as file:
            memory = mmap.mmap(file.fileno(), 0)
        return np.frombuffer(memory, dtype=np.float32).reshape(-1, self.width)


class Landing:
    """A row is taken for as long as someone holds the array that `take` gave for it."""

    def __init__(self, rows: int, width: int) -> None:
        descriptor = os.memfd_create("fedray-uploads")
        weakref.finalize(self, os.close, descriptor)
        os.ftruncate(descriptor, 4 * rows * width)
        self.address = Address(Handle.of(descriptor), width)
        self.matrix = self.address.open()
        self.free = list(range(rows))
        """A heap, so that few pages are ever touched."""
        self.taken: dict[int, weakref.ref[Array]] = {}

    def room(self) -> int:
        for slot in [slot for slot, row in self.taken.items() if row() is None]:
            del self.taken[slot]
            heappush(self.free, slot)
        return len(self.free)

    def take(self, count: int) -> tuple[list[int], list[Array]]:
        slots = [heappop(self.free) for _ in range(count)]
        rows = [self.matrix[slot] for slot in slots]
        self.taken.update(zip(slots, map(weakref.ref, rows), strict=True))
        return slots, rows
