"""The driver's part in a run: ask the server for progress, store it, show it."""

import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import ray

from fedray.actors.parcel import Parcel
from fedray.actors.team import BENCH, Shape, Team
from fedray.core.errors import RunError
from fedray.runs.checkpoint import Packed
from fedray.runs.progress import Progress
from fedray.runs.writer import RunWriter

Watcher = Callable[[Progress], None]


def drive(
    writer: RunWriter,
    checkpoint: Packed | None,
    watchers: Sequence[Watcher] = (),
    *,
    actors: int | None = None,
    pause_after: int | None = None,
    stop: threading.Event | None = None,
) -> None:
    """Returns when the run ends or pauses. After an exception its folder can be resumed."""
    resources = writer.setup.scenario.resources
    shape = Shape(resources.gpus_per_actor or 0, resources.threads_per_actor)
    team: Team | None = None
    try:
        team = _ready_team(shape, actors or resources.actors or 1)
        setup = Parcel.of(writer.setup, writer.setup.plugins)
        _await(team.server.begin.remote(setup, team.clients, checkpoint), stop)
        coming = team.server.advance.remote(pause_after)
        while not writer.complete and writer.summary["rounds"] != pause_after:
            # One call is always queued, so the server never waits for the disk.
            current, coming = coming, team.server.advance.remote(pause_after)
            progress = _await(current, stop)
            writer.record(progress)
            for watch in watchers:
                watch(progress)
    except BaseException as error:
        stopped = not isinstance(error, Exception)
        if not writer.complete:
            with suppress(OSError):
                writer.close(*(("interrupted", None) if stopped else ("failed", _reason(error))))
        if team:
            team.dismiss()
        if isinstance(error, ray.exceptions.RayError | OSError):
            raise RunError(f"{error}\nThe run in {writer.folder} can be resumed.") from None
        raise
    BENCH.release(team)


def _ready_team(shape: Shape, actors: int) -> Team:
    team = BENCH.hire(shape, actors)
    try:
        team.describe()
    except BaseException as error:
        team.dismiss()
        if not isinstance(error, ray.exceptions.RayActorError):
            raise
        # An idle actor may have died since its last run.
        team = BENCH.hire(shape, actors)
    return team


def _await(call: Any, stop: threading.Event | None) -> Any:
    while not (stop and stop.is_set()):
        if stop is None or ray.wait([call], timeout=0.5)[0]:
            return ray.get(call)
    raise KeyboardInterrupt


def _reason(error: BaseException) -> str:
    cause = error
    while isinstance(cause, ray.exceptions.RayTaskError):
        cause = cause.cause
    return f"{type(cause).__name__}: {cause}"
