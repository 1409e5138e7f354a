"""The driver's part in a run: ask the server for progress, store it, show it."""

import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import ray

from fedray.actors.cluster.capacity import available
from fedray.actors.cluster.resources import Allotment
from fedray.actors.failures import advice, root_cause, server_was_lost
from fedray.actors.group import WARM_ACTORS, ActorGroup, ActorShape
from fedray.actors.transport.object_store import ObjectStore
from fedray.config.setup import Setup
from fedray.core.errors import RunError, ServerLost
from fedray.runs import files, output
from fedray.runs.checkpoint import Packed
from fedray.runs.key import check_versions, versions
from fedray.runs.progress import Watcher
from fedray.runs.writer import RunWriter


class Driver:
    """Drives runs on Ray, from any number of threads."""

    def __init__(self) -> None:
        self.store, self.terminal = ObjectStore(), output.Terminal()

    def drive(
        self,
        writer: RunWriter,
        checkpoint: Packed | None,
        watchers: Sequence[Watcher],
        allotment: Allotment,
        pause_after: int | None,
    ) -> None:
        """Returns when the run ends or pauses. After an exception its folder can be resumed."""
        group: ActorGroup | None = None
        reusable = False
        try:
            group = _acquire(writer.setup, allotment)
            self._begin(group, writer, checkpoint, allotment.stop)
            coming, missing = group.server.handle.advance.remote(pause_after), 0
            while not writer.complete and writer.summary["rounds"] != pause_after:
                # One call is always queued, so the server never waits for the disk.
                current, coming = coming, group.server.handle.advance.remote(pause_after)
                progress = _await(current, allotment.stop)
                missing = len(group.clients) - progress.telemetry.actors
                self._show(progress.printed, writer)
                writer.record(progress)
                for watch in watchers:
                    watch(progress)
            # A lost actor may be waiting for a node that never comes.
            reusable = not missing
        except BaseException as error:
            with suppress(OSError):
                writer.stop(root_cause(error))
                if group and isinstance(error, ray.exceptions.RayTaskError):
                    self._show(_last_output(group), writer, last=True)
            if isinstance(error, ray.exceptions.RayError | OSError | RunError):
                kind = ServerLost if server_was_lost(error) else RunError
                raise kind(f"{advice(error)}\nThe run in {writer.folder} can be resumed.") from None
            raise
        finally:
            if group:
                WARM_ACTORS.release(group, reusable)

    def _show(self, lines: list[str], writer: RunWriter, last: bool = False) -> None:
        if lines:
            output.store(writer.folder, lines, last)
            self.terminal.show(lines, writer.folder / files.OUTPUT, last)

    def _begin(
        self,
        group: ActorGroup,
        writer: RunWriter,
        checkpoint: Packed | None,
        stop: threading.Event | None,
    ) -> None:
        setup, (server, *clients) = writer.setup, group.describe(stop)
        for described in (server, *clients):
            check_versions(versions(setup), described["versions"])
        writer.note_actors(list(map(_placement, clients)), server["node"][:8])
        # Another node may not share this one's disk.
        elsewhere = group.server.node != ray.get_runtime_context().get_node_id()
        stored = self.store.put((setup, setup.task.packed() if elsewhere else None), setup.plugins)
        handles = [client.handle for client in group.clients]
        _await(group.server.handle.begin.remote(stored, handles, checkpoint), stop)


def _acquire(setup: Setup, allotment: Allotment) -> ActorGroup:
    resources, capacity = setup.scenario.resources, available()
    if not capacity.grows:
        # Fewer, if a node has gone since the run was planned.
        actors = max(1, min(allotment.actors, capacity.room(resources)))
        allotment = replace(allotment, actors=actors)
    shape = ActorShape.of(resources, allotment.actors * allotment.count)
    return WARM_ACTORS.acquire(shape, allotment, server_on_gpu=setup.server_device == "cuda")


def _last_output(group: ActorGroup) -> list[str]:
    """What was printed before a failure. An actor that is still at a job is not waited for."""
    calls, lines = [one.handle.printed.remote() for one in (group.server, *group.clients)], []
    for call in ray.wait(calls, num_returns=len(calls), timeout=2)[0]:
        with suppress(ray.exceptions.RayError):
            lines += ray.get(call)
    return lines


def _placement(client: dict[str, Any]) -> dict[str, Any]:
    node, build = client["node"][:8], client["versions"]["torch"]
    return {"node": node, "gpus": client["gpus"], "device": client["device"], "torch": build}


def _await(call: Any, stop: threading.Event | None) -> Any:
    while not (stop and stop.is_set()):
        if stop is None or ray.wait([call], timeout=0.5)[0]:
            return ray.get(call)
    raise KeyboardInterrupt
