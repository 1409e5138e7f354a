"""Running plugins, and registering their kinds and those of installed packages.

The plugins of one folder form a package whose name is a hash of their sources. So an edited file is
a new module even in a warm actor, and two projects may each have a `helper`.
"""

import builtins
import linecache
import sys
import traceback
from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from hashlib import sha256
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from importlib.metadata import entry_points
from pathlib import Path, PurePosixPath
from types import ModuleType
from typing import Any

from fedray.core.errors import InputError, under
from fedray.core.kinds import FAMILIES, PLUGIN_PREFIX, Kind, register_built_in
from fedray.core.plugin_files import INIT, Plugin

ENTRY_POINTS = "fedray.plugins"

_modules: dict[str, str] = {}
"""By a plugin's path, or the name that the user imported it under, its latest module's name."""


def _dotted(file: str) -> str:
    path = PurePosixPath(file)
    parts = path.parent.parts if path.name == INIT else (*path.parent.parts, path.stem)
    return ".".join(part.replace(".", "_") for part in parts)


class _Package(MetaPathFinder, Loader):
    """Imports modules from sources in memory."""

    def __init__(self, plugins: Sequence[Plugin]) -> None:
        self.root = Path(plugins[0].root)
        self.sources = {file: text for one in plugins for file, text in one.files.items()}
        self.files = {_dotted(file): file for file in self.sources}
        self.folders = {_dotted(f"{up}/{INIT}") for f in self.sources for up in Path(f).parents}
        own = (Path(one.path).parent.relative_to(self.root) / INIT for one in plugins)
        self.search = [*dict.fromkeys([*(_dotted(file.as_posix()) for file in own), ""])]
        digest = sha256(repr((self.root, sorted(self.sources.items()), self.search)).encode())
        self.name = PLUGIN_PREFIX + digest.hexdigest()[:16]

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        package, _dot, inner = name.partition(".")
        if package == self.name and (inner in self.files or inner in self.folders):
            return ModuleSpec(name, self, is_package=inner in self.folders)
        return None

    def exec_module(self, module: ModuleType) -> None:
        if file := self.files.get(module.__name__.partition(".")[2]):
            path, source = str(self.root / file), self.sources[file]
            linecache.cache[path] = len(source), None, source.splitlines(True), path
            vars(module).update(
                __file__=path, __builtins__=vars(builtins) | {"__import__": self._import}
            )
            exec(compile(source, path, "exec", dont_inherit=True), vars(module))

    def _import(
        self, name: str, scope: Any = None, _: Any = None, fromlist: Any = (), level: int = 0
    ) -> ModuleType:
        top = name.partition(".")[0]
        for folder in () if level else self.search:
            inner = f"{folder}.{top}".lstrip(".")
            whole = f"{self.name}.{inner}"
            is_itself = inner not in self.folders and whole == (scope or {}).get("__name__")
            if (inner in self.files or inner in self.folders) and not is_itself:
                module = __import__(whole + name[len(top) :], fromlist=fromlist)
                return module if fromlist else sys.modules[whole]
        return __import__(name, scope, None, fromlist, level)

    def module_of(self, file: str) -> str:
        return f"{self.name}.{_dotted(file)}"

    def load(self, plugin: Plugin) -> None:
        if self.name not in sys.modules:
            sys.meta_path.insert(0, self)
        try:
            for entry in plugin.entries:
                import_module(self.module_of(entry))
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)
            own = [
                one for one in frames if Path(one.filename) in map(self.root.joinpath, self.sources)
            ]
            place = f"{own[-1].filename}:{own[-1].lineno}" if own else plugin.path
            raise InputError(f"{place}: {type(error).__name__}: {error}") from error
        # Modules that had been run before have registered nothing this time.
        for module in filter(None, map(sys.modules.get, map(self.module_of, plugin.files))):
            for value in vars(module).values():
                if (
                    isinstance(value, type)
                    and issubclass(value, Kind)
                    and self.name in value.__module__
                ):
                    value.register()


def activate(plugins: Sequence[Plugin], on_actor: bool = False) -> None:
    """Register these plugins' kinds, and remove those of any other plugin."""
    if plugins:
        register_built_in()  # So that a plugin which takes a built-in name is the one to blame.
    installed_modules()
    for family in FAMILIES.values():
        family.kinds = dict(family.imported)
    _modules.clear()
    by_root = defaultdict(list)
    for plugin in plugins:
        by_root[plugin.root].append(plugin)
    packages = {root: _Package(own) for root, own in by_root.items()}
    for index, plugin in enumerate(plugins):
        package = packages[plugin.root]
        for name in filter(None, (plugin.path, plugin.imported_as if on_actor else None)):
            _modules[name] = package.module_of(plugin.entries[0])
        if on_actor or not plugin.imported_as:
            with under("plugins", index):
                package.load(plugin)


def module_named(name: str) -> str:
    """The module to import for an active plugin's path, or for a module of the driver."""
    return _modules.get(name, name)


@cache
def installed_modules() -> frozenset[str]:
    """Loads the entry points, and returns the packages that they are in."""
    entries = entry_points(group=ENTRY_POINTS)
    for entry in entries:
        register_built_in()
        try:
            entry.load()
        except Exception as error:
            raise InputError(
                f"the installed plugin {entry.value} can't be loaded: {error}"
            ) from error
    return frozenset(entry.module.partition(".")[0] for entry in entries)
