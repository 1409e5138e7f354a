"""What an actor's process prints, kept until it can go to the driver with a reply."""

import io
import sys
import threading
import warnings

MOST_LINES = 5000
"""Between two replies."""
LATEST_LINES = 50
LONGEST_LINE = 2000


class Output(io.TextIOBase):
    """Stands in for stdout and stderr, and so gets what `print`, warnings and logging write."""

    encoding = "utf-8"

    def __init__(self, source: str) -> None:
        self.source, self.lock = source, threading.RLock()
        self.lines: list[str] = []
        self.unfinished, self.left_out = "", 0

    def install(self) -> "Output":
        sys.stdout = sys.stderr = self
        sys.breakpointhook = _skip_breakpoint
        return self

    def write(self, text: str) -> int:
        with self.lock:
            *lines, rest = (self.unfinished + text).split("\n")
            # A progress bar redraws its line after a carriage return.
            self.unfinished = rest.rpartition("\r")[2][:LONGEST_LINE]
            self.add([f"[{self.source}] {line.rstrip()[:LONGEST_LINE]}" for line in lines])
        return len(text)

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
                self.write("\n")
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
