"""Pipes and shared memory between processes of one user on one node (Linux only).

Neither has a name in the file system, so both end with their last process, however that ends.
"""

import mmap
import os
import pickle
import sys
from contextlib import suppress
from heapq import heappop, heappush
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

import torch
from torch import Tensor

AVAILABLE = sys.platform == "linux"
PIPE_CAPACITY = 2**18
"""With the usual 64 kB, the writer of a call would wait for its reader several times."""


class Handle(NamedTuple):
    """Names an open file to another process of the same user."""

    path: str
    inode: int

    @classmethod
    def of(cls, descriptor: int) -> "Handle":
        return cls(f"/proc/{os.getpid()}/fd/{descriptor}", os.fstat(descriptor).st_ino)

    def open(self, flags: int) -> int:
        """In another container or on another machine, that path is something else or nothing."""
        if os.stat(self.path).st_ino != self.inode:
            raise FileNotFoundError(self.path)
        return os.open(self.path, flags)


class Pipe:
    def __init__(self, reading: int, writing: int) -> None:
        self.reading = Connection(reading, writable=False)
        self.writing = Connection(writing, readable=False)

    @classmethod
    def pair(cls) -> tuple["Pipe", "Pipe"]:
        (far_in, near_out), (near_in, far_out) = os.pipe(), os.pipe()
        import fcntl  # Windows has none.

        with suppress(OSError):  # The user's pipes may have used up their allowance.
            for end in (near_out, far_out):
                fcntl.fcntl(end, fcntl.F_SETPIPE_SZ, PIPE_CAPACITY)
        return cls(near_in, near_out), cls(far_in, far_out)

    @property
    def handles(self) -> tuple[Handle, Handle]:
        return Handle.of(self.reading.fileno()), Handle.of(self.writing.fileno())

    @classmethod
    def reach(cls, reading: Handle, writing: Handle) -> "Pipe | None":
        with suppress(OSError):
            return cls(reading.open(os.O_RDONLY), writing.open(os.O_WRONLY))
        return None

    def send(self, message: object) -> None:
        with suppress(BrokenPipeError):  # The next `receive` reports it.
            # Connection.send would use torch's shared memory, which needs a common auth key.
            self.writing.send_bytes(pickle.dumps(message, pickle.HIGHEST_PROTOCOL))

    def receive(self) -> Any:
        """None once the other end has gone."""
        with suppress(EOFError, OSError):
            return self.reading.recv()
        return None

    def close(self) -> None:
        self.reading.close()
        self.writing.close()


class BufferAddress(NamedTuple):
    handle: Handle
    width: int

    def open(self) -> Tensor:
        with open(self.handle.open(os.O_RDWR), "r+b") as file:
            memory = mmap.mmap(file.fileno(), 0)
        return torch.frombuffer(memory, dtype=torch.float32).view(-1, self.width)


class SharedBuffer:
    """A matrix in shared memory. Only the rows that are used take memory."""

    def __init__(self, rows: int, width: int) -> None:
        self.descriptor = os.memfd_create("fedray-uploads")
        os.ftruncate(self.descriptor, 4 * rows * width)
        self.address = BufferAddress(Handle.of(self.descriptor), width)
        self.matrix = self.address.open()
        self.free = list(range(rows))
        """A heap, so that few pages are ever touched."""
        self.slots: dict[int, int] = {}
        """By the jobs' serial numbers."""

    def acquire(self, count: int) -> list[int]:
        """So many rows in rising order, or none if too few are free."""
        return [heappop(self.free) for _ in range(count * (count <= len(self.free)))]

    def assign(self, slot: int, serial: int) -> Tensor:
        """An acquired row, which holds that job's upload until it is released."""
        self.slots[serial] = slot
        return self.matrix[slot]

    def release(self, serial: int) -> None:
        if serial in self.slots:
            heappush(self.free, self.slots.pop(serial))

    def close(self) -> None:
        """No actor can open it afterwards. Rows that are still in use stay valid."""
        os.close(self.descriptor)
