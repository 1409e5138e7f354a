"""A pair of pipes from the server to a client actor on its own node.

A Ray call costs several milliseconds on a busy machine, as much as a cohort of small clients.
The actor answers on the line from within one long Ray call, which ends when the line closes, and
which carries any exception as usual.
"""

import os
import pickle
import sys
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

AVAILABLE = sys.platform == "linux"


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


class Line:
    def __init__(self, reading: int, writing: int) -> None:
        self.reading = Connection(reading, writable=False)
        self.writing = Connection(writing, readable=False)

    @classmethod
    def pair(cls) -> tuple["Line", "Line"]:
        (far_in, near_out), (near_in, far_out) = os.pipe(), os.pipe()
        return cls(near_in, near_out), cls(far_in, far_out)

    @property
    def handles(self) -> tuple[Handle, Handle]:
        return Handle.of(self.reading.fileno()), Handle.of(self.writing.fileno())

    @classmethod
    def reach(cls, reading: Handle, writing: Handle) -> "Line | None":
        with suppress(OSError):
            return cls(reading.open(os.O_RDONLY), writing.open(os.O_WRONLY))
        return None

    def send(self, message: object) -> None:
        with suppress(BrokenPipeError):  # The next `receive` tells.
            # Connection.send would hand tensors over in torch's shared memory, behind a key.
            self.writing.send_bytes(pickle.dumps(message, pickle.HIGHEST_PROTOCOL))

    def receive(self) -> Any:
        """None once the other end has gone."""
        with suppress(EOFError, OSError):
            return self.reading.recv()
        return None

    def close(self) -> None:
        self.reading.close()
        self.writing.close()
