"""What an actor's process prints, kept until it can go to the driver with a reply."""

import io
import sys
import threading
import warnings
from typing import Any

MOST_LINES = 5000
"""Between two replies."""
LATEST_LINES = 50
LONGEST_LINE = 2000


class Output(io.BufferedIOBase):
    """Stands behind stdout and stderr, and so gets what `print`, warnings and logging write."""

    def __init__(self, source: str) -> None:
        self.source, self.lock = source, threading.RLock()
        self.lines: list[str] = []
        self.unfinished, self.left_out = "", 0

    def install(self) -> "Output":
        text = io.TextIOWrapper(self, "utf-8", "replace", write_through=True)  # type: ignore[type-var]
        # Kept here too, as a wrapper that is collected closes what it wraps.
        self.text = sys.stdout = sys.stderr = text
        sys.breakpointhook = _skip_breakpoint
        return self

    def writable(self) -> bool:
        return True

    def write(self, content: Any) -> int:
        with self.lock:
            *lines, rest = (self.unfinished + str(content, "utf-8", "replace")).split("\n")
            # A progress bar redraws its line after a carriage return.
            self.unfinished = rest.rpartition("\r")[2][:LONGEST_LINE]
            self.add([f"[{self.source}] {line.rstrip()[:LONGEST_LINE]}" for line in lines])
        return len(content)

    def add(self, lines: list[str]) -> None:
        with self.lock:
            self.lines += lines
            if (over := len(self.lines) - MOST_LINES) > 0:
                # The latest lines stay too, as they may be the last before a crash.
                del self.lines[-LATEST_LINES - over : -LATEST_LINES]
                self.left_out += over

    def take(self) -> list[str]:
        with self.lock:
            if self.unfinished:
                self.write(b"\n")
            if self.left_out:
                note = f"[{self.source}] ({self.left_out:,} more lines were left out)"
                self.lines.insert(-LATEST_LINES, note)
            lines, self.lines, self.left_out = self.lines, [], 0
        return lines

    def begin_run(self) -> None:
        """A warning is shown once in a process, and should be once in each run."""
        self.take()
        with warnings.catch_warnings():
            pass

    def fileno(self) -> int:
        """For libraries that write to the descriptor, which leads to Ray's own log."""
        return 2


def _skip_breakpoint(*_: object, **__: object) -> None:
    caller = sys._getframe(1)
    place = f"{caller.f_code.co_filename}:{caller.f_lineno}"
    print(f"{place}: an actor can't stop at breakpoint(). Run with --in-process.")
