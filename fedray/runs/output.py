"""What the actors have printed goes into the run's folder and, sparingly, to the terminal."""

import sys
import threading
import time
from pathlib import Path

from fedray.runs import files

LARGEST_LOG = 10 * 2**20
FIRST_LINES = 100
"""The terminal gets so many at once, and then one a second."""
REMEMBERED = 10_000


class Terminal:
    """One for all runs of a command. A line that it has shown is not shown again."""

    def __init__(self) -> None:
        self.lock, self.shown = threading.Lock(), set[str]()
        self.allowance, self.at, self.has_told = float(FIRST_LINES), time.monotonic(), False

    def show(self, lines: list[str], log: Path, last: bool = False) -> None:
        """The `last` lines before a failure are shown whatever came before."""
        with self.lock:
            now = time.monotonic()
            self.allowance, self.at = min(FIRST_LINES, self.allowance + now - self.at), now
            if last:
                lines, self.allowance = lines[-FIRST_LINES // 5 :], FIRST_LINES
            for line in lines:
                if line in self.shown:
                    continue
                if self.allowance < 1:
                    if not self.has_told:
                        print(f"(more is printed than is shown here: see {log})", file=sys.stderr)
                    self.has_told = True
                    break
                print(line, file=sys.stderr)
                self.allowance -= 1
                if len(self.shown) < REMEMBERED:
                    self.shown.add(line)


def store(folder: Path, lines: list[str], last: bool = False) -> None:
    """Past the limit, only the `last` lines before a failure are kept."""
    with (folder / files.OUTPUT).open("a", encoding="utf-8", errors="replace") as log:
        if last or log.tell() < LARGEST_LOG:
            log.writelines(f"{line}\n" for line in lines)
            if log.tell() >= LARGEST_LOG and not last:
                log.write(f"(this file ends at {LARGEST_LOG // 2**20} MiB)\n")
