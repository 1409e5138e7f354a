"""The driver's part in a run: ask the server for progress, store it, show it."""

import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import ray

from fedray.actors import cluster
from fedray.actors.failures import advice, reason
from fedray.actors.parcel import Parcel
from fedray.actors.resources import Lane
from fedray.actors.team import BENCH, Shape, Team
from fedray.core.errors import RunError
from fedray.runs.checkpoint import Packed
from fedray.runs.progress import Progress
from fedray.runs.writer import RunWriter, versions

Watcher = Callable[[Progress], None]


def drive(
    writer: RunWriter,
    checkpoint: Packed | None,
    watchers: Sequence[Watcher],
    lane: Lane,
    pause_after: int | None,
) -> None:
    """Returns when the run ends or pauses. After an exception its folder can be resumed."""
    team: Team | None = None
    missing = 0
    try:
        team, described = _ready_team(writer, lane)
        writer.summary["actors"] = _placement(described[1:], writer.summary["actors"])
        setup = Parcel.of(writer.setup, writer.setup.plugins)
        _await(team.server.begin.remote(setup, team.clients, checkpoint), lane.stop)
        coming = team.server.advance.remote(pause_after)
        while not writer.complete and writer.summary["rounds"] != pause_after:
            # One call is always queued, so the server never waits for the disk.
            current, coming = coming, team.server.advance.remote(pause_after)
            progress = _await(current, lane.stop)
            missing = len(team.clients) - progress.telemetry.actors
            writer.record(progress)
            for watch in watchers:
                watch(progress)
    except BaseException as error:
        stopped = not isinstance(error, Exception)
        if not writer.complete:
            with suppress(OSError):
                writer.close(*(("interrupted", None) if stopped else ("failed", reason(error))))
        if team:
            team.dismiss()
        if isinstance(error, ray.exceptions.RayError | OSError | RunError):
            raise RunError(f"{advice(error)}\nThe run in {writer.folder} can be resumed.") from None
        raise
    if missing:
        team.dismiss()  # A lost actor may be waiting for a node that never comes.
    else:
        BENCH.release(team)


def _ready_team(writer: RunWriter, lane: Lane) -> tuple[Team, list[dict[str, Any]]]:
    resources = writer.setup.scenario.resources
    # Fewer, if a node has gone since the run was planned.
    room = cluster.available().room(resources, grown=True) // lane.count
    actors = max(1, min(lane.actors, room))
    shape = Shape.of(resources, actors * lane.count)
    for last_try in (False, True):
        team = BENCH.hire(shape, actors)
        try:
            return team, team.describe(lane.stop)
        except BaseException as error:
            team.dismiss()
            # An idle actor may have died since its last run.
            if last_try or not isinstance(error, ray.exceptions.RayActorError):
                raise
    raise AssertionError


def _placement(
    clients: list[dict[str, Any]], before_resuming: list[dict[str, Any]]
) -> list[dict[str, Any]]:
    for client in clients:
        if client["versions"] != versions():
            raise RunError(f"a node has {client['versions']}, and this one {versions()}.")
    devices = {client["device"] for client in (*before_resuming, *clients)}
    if len(devices) > 1:
        print(f"warning: a run on {sorted(devices)} is not repeatable.", file=sys.stderr)
    return [{key: client[key] for key in ("node", "gpus", "device")} for client in clients]


def _await(call: Any, stop: threading.Event | None) -> Any:
    while not (stop and stop.is_set()):
        if stop is None or ray.wait([call], timeout=0.5)[0]:
            return ray.get(call)
    raise KeyboardInterrupt
