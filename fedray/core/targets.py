"""A user's function or class, named in a scenario as `file.py:name` or `package.module:name`."""

import os
import re
import traceback
from collections.abc import Callable
from functools import cache, reduce
from hashlib import file_digest
from importlib import import_module
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Annotated, Any

from pydantic import (
    BeforeValidator,
    PlainSerializer,
    PlainValidator,
    SerializationInfo,
    WithJsonSchema,
)

from fedray.core.errors import InputError
from fedray.core.kinds import PLUGIN_PREFIX
from fedray.core.paths import WrittenText, resolve_path, serialise_path
from fedray.core.plugin_files import is_installed, module_file
from fedray.core.plugins import module_named
from fedray.core.settings import Settings

PATH_LIKE = re.compile(r"\.{1,2}(/|$)|~?/|\$\{")


class FileTarget(str):
    """A target in the user's own code, whose file travels with the run as a plugin does."""

    path: str


def _target(text: Any) -> str:
    if isinstance(text, FileTarget):
        return text
    place, _, name = str(text).rpartition(":")
    if not isinstance(text, str) or not place or not re.fullmatch(r"\w+(\.\w+)*", name):
        raise InputError(f"write it as file.py:name or package.module:name, not {text!r:.60}.")
    folder = getattr(text, "folder", Path.cwd())
    if not place.endswith(".py") and not (place := _own_file(place, folder)):
        return "".join(text)
    written = WrittenText(place)
    written.folder = folder
    if not os.path.isfile(path := resolve_path(written)):
        raise InputError(f"there is no file {path}.")
    target = FileTarget(f"{path}:{name}")
    target.path = path
    return target


def _own_file(module: str, folder: Path) -> str:
    """A module beside the scenario, or on Python's path but not installed."""
    if module.partition(".")[0] == "fedray":
        return ""
    if beside := module_file(folder, module):
        return str(beside)
    spec = PathFinder.find_spec(module.partition(".")[0])
    if spec is None or spec.origin is None or is_installed(spec.origin):
        return ""
    return str(
        module_file(Path(spec.origin).parents[bool(spec.submodule_search_locations)], module) or ""
    )


def _dump_target(target: str, info: SerializationInfo) -> str:
    if not isinstance(target, FileTarget) or not info.context:
        return target
    return f"{serialise_path(target.path, info)}:{target.rpartition(':')[2]}"


def _with_texts(value: Any, change: Callable[[str], Any]) -> Any:
    if isinstance(value, dict):
        return {key: _with_texts(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_texts(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


def _arguments(block: Any) -> Any:
    if not isinstance(block, dict):
        raise InputError("should be a block of keyword arguments, as in {width: 32}.")
    return _with_texts(block, lambda t: resolve_path(t) if PATH_LIKE.match(t) else "".join(t))


def _dump_arguments(block: Any, info: SerializationInfo) -> Any:
    def dumped(text: str) -> str:
        if not os.path.isabs(text):
            return text
        if stored := serialise_path(text, info):
            return stored if PATH_LIKE.match(stored) else f"./{stored}"
        # In the run key a file stands for its content.
        is_file = os.path.isfile(text)
        return _digest(text, os.stat(text).st_mtime_ns) if is_file else os.path.basename(text)

    return _with_texts(block, dumped)


@cache
def _digest(path: str, modified: int) -> str:
    with open(path, "rb") as file:
        return file_digest(file, "sha256").hexdigest()


Target = Annotated[
    str, PlainValidator(_target), PlainSerializer(_dump_target), WithJsonSchema({"type": "string"})
]
Arguments = Annotated[
    dict[str, Any],
    PlainValidator(_arguments),
    PlainSerializer(_dump_arguments),
    WithJsonSchema({"type": "object"}),
]


class Call(Settings):
    """Your own function or class. A plain string stands for its `target`."""

    target: Target
    """`file.py:name` or `package.module:name`."""
    args: Arguments = {}
    """Keyword arguments. A text that starts with `./` or `../` is a path from the scenario."""

    def resolve(self) -> Callable[..., Any]:
        place, _, name = self.target.rpartition(":")
        try:
            found: Any = reduce(getattr, name.split("."), import_module(module_named(place)))
        except Exception as error:
            reason = f"{Path(place).name} has no {name}" if type(error) is AttributeError else error
            raise InputError(f"can't load it: {reason}.", ("target",)) from error
        if not callable(found):
            raise InputError(f"{name} is neither a function nor a class.", ("target",))
        return found  # type: ignore[no-any-return]

    def call(self, **more: object) -> Any:
        function = self.resolve()
        try:
            return function(**more, **_with_texts(self.args, "".join))
        except InputError:
            raise
        except Exception as error:
            raise InputError(explained(error), ("target",)) from error


def explained(error: Exception) -> str:
    """An exception of the user's code, with the last line of theirs that it passed."""
    frames = traceback.walk_tb(error.__traceback__)
    own = [
        (frame, line)
        for frame, line in frames
        if PLUGIN_PREFIX in frame.f_globals.get("__name__", "")
    ]
    place = f"{own[-1][0].f_code.co_filename}:{own[-1][1]}: " if own else ""
    return f"{place}{type(error).__name__}: {error}"


AnyCall = Annotated[
    Call,
    BeforeValidator(
        lambda block: {"target": block} if isinstance(block, str) else block,
        json_schema_input_type=Call | str,
    ),
]
