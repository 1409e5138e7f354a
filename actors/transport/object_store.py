"""A reference to an object in Ray's store that can be unpickled once its plugins are loaded."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import ray

from fedray.core.plugins import Plugin, activate


@dataclass(frozen=True)
class PluginRef:
    """Ray does not fetch a reference inside an argument, so this is cheap to pass again."""

    reference: Any
    plugins: tuple[Plugin, ...]

    @classmethod
    def of(cls, content: object, plugins: Sequence[Plugin]) -> "PluginRef":
        return cls(ray.put(content), tuple(plugins))

    def open(self) -> Any:
        activate(self.plugins)
        return ray.get(self.reference)
