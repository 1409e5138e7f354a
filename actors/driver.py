"""The driver's part in a run: ask the server for progress, store it, show it."""

import threading
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import ray

from fedray.actors.cluster import connection
from fedray.actors.cluster.resources import Allotment
from fedray.actors.failures import advice, root_cause
from fedray.actors.group import WARM_ACTORS, ActorGroup, ActorShape
from fedray.actors.transport.object_store import PluginRef
from fedray.core.errors import RunError
from fedray.runs.checkpoint import Packed
from fedray.runs.key import versions
from fedray.runs.progress import Watcher
from fedray.runs.writer import RunWriter


def drive(
    writer: RunWriter,
    checkpoint: Packed | None,
    watchers: Sequence[Watcher],
    allotment: Allotment,
    pause_after: int | None,
) -> None:
    """Returns when the run ends or pauses. After an exception its folder can be resumed."""
    group: ActorGroup | None = None
    missing = 0
    try:
        group, described = _ready_group(writer, allotment)
        writer.note_actors(_placement(described[1:]))
        setup = PluginRef.of(writer.setup, writer.setup.plugins)
        _await(group.server.begin.remote(setup, group.clients, checkpoint), allotment.stop)
        coming = group.server.advance.remote(pause_after)
        while not writer.complete and writer.summary["rounds"] != pause_after:
            # One call is always queued, so the server never waits for the disk.
            current, coming = coming, group.server.advance.remote(pause_after)
            progress = _await(current, allotment.stop)
            missing = len(group.clients) - progress.telemetry.actors
            writer.record(progress)
            for watch in watchers:
                watch(progress)
    except BaseException as error:
        with suppress(OSError):
            writer.stop(root_cause(error))
        if group:
            group.kill()
        if isinstance(error, ray.exceptions.RayError | OSError | RunError):
            raise RunError(f"{advice(error)}\nThe run in {writer.folder} can be resumed.") from None
        raise
    if missing:
        group.kill()  # A lost actor may be waiting for a node that never comes.
    else:
        WARM_ACTORS.release(group)


def _ready_group(
    writer: RunWriter, allotment: Allotment
) -> tuple[ActorGroup, list[dict[str, Any]]]:
    resources = writer.setup.scenario.resources
    # Fewer, if a node has gone since the run was planned.
    room = connection.available().room(resources, grown=True) // allotment.count
    actors = max(1, min(allotment.actors, room))
    shape = ActorShape.of(resources, actors * allotment.count)
    for last_try in (False, True):
        group = WARM_ACTORS.acquire(shape, actors)
        try:
            return group, group.describe(allotment.stop)
        except BaseException as error:
            group.kill()
            # An idle actor may have died since its last run.
            if last_try or not isinstance(error, ray.exceptions.RayActorError):
                raise
    raise AssertionError


def _placement(clients: list[dict[str, Any]]) -> list[dict[str, Any]]:
    for client in clients:
        if client["versions"] != versions():
            raise RunError(f"a node has {client['versions']}, and this one {versions()}.")
    return [{key: client[key] for key in ("node", "gpus", "device")} for client in clients]


def _await(call: Any, stop: threading.Event | None) -> Any:
    while not (stop and stop.is_set()):
        if stop is None or ray.wait([call], timeout=0.5)[0]:
            return ray.get(call)
    raise KeyboardInterrupt
