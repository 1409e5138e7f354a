"""Run as a script beside a private Ray: `watchdog.py SCRATCH PID...`.

Its stdin closes when the driver exits, for whatever reason. It then kills those processes and
their children, of which two would outlive a `kill -9` by a minute, and removes Ray's folder.
"""

import shutil
import sys
from contextlib import suppress
from select import select

import psutil

POLL_SECONDS = 3


def main(scratch: str, *pids: str) -> None:
    known: set[psutil.Process] = set()
    for pid in pids:
        with suppress(psutil.Error):
            known.add(psutil.Process(int(pid)))
    roots, ended = list(known), False
    while not ended:
        for root in roots:
            with suppress(psutil.Error):
                known.update(root.children())
        ended = bool(select([sys.stdin], [], [], POLL_SECONDS)[0])
        known = {process for process in known if process.is_running()}
    for process in known:
        with suppress(psutil.Error):
            process.kill()
    psutil.wait_procs(list(known), timeout=2)
    shutil.rmtree(scratch, ignore_errors=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
