"""An object in the store that only makes sense once its plugins are loaded."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import ray

from fedray.core.plugins import Plugin, activate


@dataclass(frozen=True)
class PluginRef:
    """Ray does not fetch a reference inside an argument, so a parcel is cheap to pass again."""

    reference: Any
    plugins: tuple[Plugin, ...]

    @classmethod
    def of(cls, content: object, plugins: Sequence[Plugin]) -> "PluginRef":
        return cls(ray.put(content), tuple(plugins))

    def open(self) -> Any:
        activate(self.plugins)
        return ray.get(self.reference)
