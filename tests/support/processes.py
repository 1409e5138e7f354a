"""The `fedray` command, and the processes that it starts."""

import subprocess
import sys
import time
from contextlib import suppress

import psutil

FEDRAY = [sys.executable, "-m", "fedray"]


def command(*arguments, **options):
    return subprocess.run(
        [*FEDRAY, *map(str, arguments)], capture_output=True, text=True, timeout=600, **options
    )


def wait_for(condition, process=None, seconds=180):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline and (process is None or process.poll() is None)
        time.sleep(0.02)


def descendants(actor):
    """This process's own Ray actors of that class."""
    found = []
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            found += [child] * (f"ray::{actor}" in " ".join(child.cmdline()))
    return found
