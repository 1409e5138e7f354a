"""Wall-clock time by phase. It is only reported, and never changes a result."""

import time
from collections.abc import Iterator
from contextlib import contextmanager


class Phases:
    def __init__(self) -> None:
        self.seconds: dict[str, float] = {}
        self.current, self.since = "other", time.perf_counter()

    @contextmanager
    def __call__(self, name: str) -> Iterator[None]:
        outer = self._switch(name)
        yield
        self._switch(outer)

    def restart(self) -> dict[str, float]:
        """The seconds by phase since the last restart."""
        self._switch(self.current)
        seconds, self.seconds = self.seconds, {}
        return seconds

    def _switch(self, name: str) -> str:
        now, before = time.perf_counter(), self.current
        self.seconds[before] = self.seconds.get(before, 0.0) + now - self.since
        self.current, self.since = name, now
        return before
