"""Reading a plugin: its file or package, and the files beside it that it imports."""

import ast
import sys
import sysconfig
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.machinery import PathFinder
from importlib.util import decode_source
from pathlib import Path

from fedray.core.errors import InputError

INIT = "__init__.py"
MOST_FILES = 1000


@dataclass(frozen=True)
class Plugin:
    """Sources are sent to the actors, so that they need no copy of the files."""

    path: str
    root: str
    """The folder that it is in, or that its outermost package is in."""
    files: dict[str, str]
    """Sources, by their path from the root."""
    entries: tuple[str, ...]
    """The files to run: its own, or all modules of a package."""
    imported_as: str | None = None
    """The name under which the user's program has imported it, if it was not named as a file."""

    @classmethod
    def read(cls, path: str, imported_as: str | None = None) -> "Plugin":
        own = Path(path)
        entries = _modules_of(own) if own.is_dir() else [own]
        root = _root_of(own)
        sources, waiting = dict[Path, str](), list(entries)
        while waiting:
            if (file := waiting.pop()) not in sources:
                sources[file] = _source(file)
                packages = (one / INIT for one in file.parents if one.is_relative_to(root))
                waiting += [one for one in packages if one.exists()]
                waiting += _imported(file, sources[file], (own.parent, root), root)
            if len(sources) > MOST_FILES:
                raise InputError(f"{path} has over {MOST_FILES:,} files. Install it as a package.")
        files = {file.relative_to(root).as_posix(): sources[file] for file in sorted(sources)}
        names = tuple(file.relative_to(root).as_posix() for file in entries)
        return cls(path, str(root), files, names, imported_as)

    @property
    def source(self) -> str:
        return self.files[self.entries[0]]


def is_installed(path: str) -> bool:
    """Whether a module's file belongs to Python or to a package that every node should have."""
    file = Path(path)
    in_python = file.is_relative_to(sysconfig.get_path("stdlib"))
    in_site = bool({"site-packages", "dist-packages"} & set(file.parts))
    return in_python or in_site or any(_root_of(file).glob("*.dist-info"))


def _root_of(path: Path) -> Path:
    root = path.parent
    while (root / INIT).exists() and root != root.parent:
        root = root.parent
    return root


def module_file(folder: Path, name: str) -> Path | None:
    """The source of a module with a dotted name, as Python would find it from `folder`."""
    stem = folder.joinpath(*name.split("."))
    return next((one for one in (stem / INIT, Path(f"{stem}.py")) if one.is_file()), None)


def _modules_of(package: Path) -> list[Path]:
    if not (package / INIT).exists():
        raise InputError(f"{package} is a folder without {INIT}. Name a file, or a package.")
    files = [
        file
        for file in sorted(package.glob("*.py"))
        if not file.name.startswith(("test_", "__")) and file.name != "conftest.py"
    ]
    inner = (one.parent for one in sorted(package.glob(f"*/{INIT}")) if one.parent.name != "tests")
    return [package / INIT, *files, *(file for one in inner for file in _modules_of(one))]


def _source(file: Path) -> str:
    try:
        return decode_source(file.read_bytes())
    except (OSError, SyntaxError, UnicodeError) as error:
        raise InputError(f"can't read {file}: {error}") from error


def _imported(file: Path, source: str, folders: tuple[Path, ...], root: Path) -> Iterator[Path]:
    try:
        nodes = list(ast.walk(ast.parse(source)))
    except (SyntaxError, ValueError):
        return  # Running the file reports it, with its line.
    for node in nodes:
        names, level = [], 0
        if isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            names = [".".join(filter(None, [node.module, alias.name])) for alias in node.names]
            level = node.level
        for parts in (name.split(".") for name in names):
            own = file.parents[level - 1 : level] if level else _holding(parts[0], folders, file)
            for folder in (one for one in own[:1] if one.is_relative_to(root)):
                prefixes = (".".join(parts[: end + 1]) for end in range(len(parts)))
                yield from filter(None, (module_file(folder, prefix) for prefix in prefixes))


def _holding(name: str, folders: tuple[Path, ...], importer: Path) -> list[Path]:
    """The folders in which `import name` finds the user's own code, and not a library."""
    if name == "fedray" or name in sys.stdlib_module_names:
        return []
    found = []
    for folder in folders:
        if file := module_file(folder, name):
            found += [folder] * (file != importer or file.name == INIT)
        elif (folder / name).is_dir():
            # A folder without __init__.py, which an installed package of that name goes before.
            spec = PathFinder.find_spec(name)
            found += [folder] * (spec is None or spec.origin is None)
    return found
