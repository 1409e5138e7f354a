"""Kinds from users' files and from installed packages."""

import linecache
import sys
import traceback
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from hashlib import sha256
from importlib.metadata import entry_points
from importlib.util import decode_source
from pathlib import Path
from types import ModuleType

from fedray.core.errors import InputError, under
from fedray.core.kinds import FAMILIES, Kind, register_built_in

ENTRY_POINTS = "fedray.plugins"
PREFIX = "fedray_plugin_"


@dataclass(frozen=True)
class Plugin:
    """A file's source, which is sent to the actors so that they need no copy of the file."""

    path: str
    source: str

    @classmethod
    def read(cls, path: str) -> "Plugin":
        try:
            return cls(path, decode_source(Path(path).read_bytes()))
        except (OSError, SyntaxError, UnicodeError) as error:
            raise InputError(f"can't read {path}: {error}") from error

    @property
    def module_name(self) -> str:
        """A hash of the source, so that an edited file is a new module even in a reused actor."""
        return PREFIX + sha256(self.source.encode()).hexdigest()[:16]

    def load(self) -> None:
        if self.module_name in sys.modules:
            for value in vars(sys.modules[self.module_name]).values():
                if isinstance(value, type) and issubclass(value, Kind):
                    value.register()
            return
        module = sys.modules[self.module_name] = ModuleType(self.module_name)
        module.__file__ = self.path
        linecache.cache[self.path] = len(self.source), None, self.source.splitlines(True), self.path
        try:
            exec(compile(self.source, self.path, "exec", dont_inherit=True), vars(module))
        except Exception as error:
            del sys.modules[self.module_name]
            frames = traceback.extract_tb(error.__traceback__)
            lines = [f":{frame.lineno}" for frame in frames if frame.filename == self.path]
            place = self.path + "".join(lines[-1:])
            raise InputError(f"{place}: {type(error).__name__}: {error}") from error


def activate(plugins: Sequence[Plugin]) -> None:
    """Register these files' kinds, and remove those of any other plugin file."""
    if plugins:
        register_built_in()  # So that a plugin which takes a built-in name is the one to blame.
    _load_installed()
    for family in FAMILIES.values():
        kinds = family.kinds.items()
        family.kinds = {
            name: kind for name, kind in kinds if not kind.__module__.startswith(PREFIX)
        }
    for index, plugin in enumerate(plugins):
        with under("plugins", index):
            plugin.load()


@cache
def _load_installed() -> None:
    for entry in entry_points(group=ENTRY_POINTS):
        register_built_in()
        try:
            entry.load()
        except Exception as error:
            raise InputError(
                f"the installed plugin {entry.value} can't be loaded: {error}"
            ) from error
