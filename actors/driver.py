"""The driver's part in a run: ask the server for progress, store it, show it."""

from collections.abc import Callable, Sequence
from contextlib import suppress

import ray

from fedray.actors.team import Shape, Team
from fedray.core.errors import RunError
from fedray.engine.scenario import Resources
from fedray.runs.checkpoint import Packed
from fedray.runs.progress import Progress
from fedray.runs.writer import RunWriter

Watcher = Callable[[Progress], None]


def shape_of(resources: Resources) -> Shape:
    return Shape(resources.actors or 1, resources.gpus_per_actor or 0, resources.threads_per_actor)


def drive(
    team: Team,
    writer: RunWriter,
    checkpoint: Packed | None,
    watchers: Sequence[Watcher] = (),
    pause_after: int | None = None,
) -> None:
    """After an exception the folder can be resumed, and the team is dismissed."""
    try:
        team.describe()
        ray.get(team.server.begin.remote(writer.setup, team.clients, checkpoint))
        coming = team.server.advance.remote(pause_after)
        while True:
            # One call is always queued, so the server never waits for the disk.
            current, coming = coming, team.server.advance.remote(pause_after)
            progress = ray.get(current)
            if progress is None:
                return
            writer.record(progress)
            for watch in watchers:
                watch(progress)
    except BaseException as error:
        stopped = not isinstance(error, Exception)
        reason = None if stopped else _reason(error)
        if not writer.complete:
            with suppress(OSError):
                writer.close("interrupted" if stopped else "failed", reason)
        team.dismiss()
        if isinstance(error, ray.exceptions.RayError | OSError):
            raise RunError(f"{error}\nThe run in {writer.folder} can be resumed.") from None
        raise


def _reason(error: BaseException) -> str:
    cause = error
    while isinstance(cause, ray.exceptions.RayTaskError):
        cause = cause.cause
    return f"{type(cause).__name__}: {cause}"
