"""Objects in Ray's store: a run's setup, and the versions of its model."""

import io
import pickle
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import ray
from ray.cloudpickle import CloudPickler

from fedray.core.arrays import Array
from fedray.core.jobs import Versions
from fedray.core.plugin_files import Plugin
from fedray.core.plugins import activate, module_named

INLINE_BYTES = 100_000
SHARED_BYTES = 2**20


@dataclass(frozen=True)
class PluginRef:
    """An object that can be unpickled once its plugins are loaded.

    Ray does not fetch a reference inside an argument, so this is cheap to pass again.
    """

    reference: Any
    arrays: tuple[Any, ...]
    """References to its large arrays."""
    plugins: tuple[Plugin, ...]


class ObjectStore:
    """Stores each large array once, however many objects in a row hold it. So the runs of a study
    share their data, and it crosses the network once for each node.
    """

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.latest: dict[int, tuple[Array, Any]] = {}
        """The arrays of the latest object with their references, by their identity."""

    def put(self, content: object, plugins: Sequence[Plugin]) -> PluginRef:
        arrays: dict[int, tuple[Array, Any]] = {}
        pickled = io.BytesIO()

        class Pickler(CloudPickler):
            def persistent_id(self, value: object) -> int | None:
                if not isinstance(value, np.ndarray) or value.nbytes < SHARED_BYTES:
                    return None
                if id(value) not in arrays:
                    arrays[id(value)] = latest.get(id(value)) or (value, ray.put(np.asarray(value)))
                return list(arrays).index(id(value))

        with self.lock:
            latest = self.latest
            Pickler(pickled).dump(content)  # type: ignore[no-untyped-call]
            self.latest = arrays
        references = tuple(reference for _, reference in arrays.values())
        return PluginRef(ray.put(pickled.getvalue()), references, tuple(plugins))

    def get(self, stored: PluginRef) -> Any:
        activate(stored.plugins, on_actor=True)
        pickled, *arrays = ray.get([stored.reference, *stored.arrays])
        self.latest = {id(pair[0]): pair for pair in zip(arrays, stored.arrays, strict=True)}

        class Unpickler(pickle.Unpickler):
            def persistent_load(self, place: int) -> Any:
                return arrays[place]

            def find_class(self, module: str, name: str) -> Any:
                return super().find_class(module_named(module), name)

        return Unpickler(io.BytesIO(pickled)).load()


class StoredVersions:
    """Each version leaves the server's device once, and a large one is stored once."""

    def __init__(self) -> None:
        self.versions: Versions = {}
        self.arrays: dict[int, Array] = {}
        self.references: dict[int, Any] = {}

    def keep_only(self, versions: Versions) -> None:
        self.versions = versions
        for number in self.arrays.keys() - versions.keys():
            del self.arrays[number]
            self.references.pop(number, None)

    def array(self, number: int) -> Array:
        if number not in self.arrays:
            self.arrays[number] = self.versions[number].cpu().numpy()
        return self.arrays[number]

    def argument(self, number: int) -> Any:
        """What to pass in a Ray call, so that the actor gets the array."""
        if self.array(number).nbytes >= INLINE_BYTES and number not in self.references:
            self.references[number] = ray.put(self.arrays[number])
        return self.references.get(number, self.arrays[number])
