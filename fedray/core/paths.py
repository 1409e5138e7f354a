"""Paths in scenarios. They are absolute in memory, and stored so that a project can be moved."""

import os
import re
from pathlib import Path
from typing import Annotated, Any

from pydantic import PlainSerializer, SerializationInfo, WrapValidator

from fedray.core.errors import InputError


class WrittenText(str):
    """Text from a scenario file, which remembers the folder that paths in it start from."""

    folder: Path


def written_in(folder: Path, value: Any) -> Any:
    """Mark the strings that start with `..` as paths relative to `folder`."""
    if isinstance(value, dict):
        return {key: written_in(folder, item) for key, item in value.items()}
    if isinstance(value, list):
        return [written_in(folder, item) for item in value]
    if isinstance(value, str) and value.startswith(os.pardir):
        value = WrittenText(value)
        value.folder = folder
    return value


class ProjectPath(str):
    """An absolute path that was written as a relative one, or lies in its scenario's folder."""


def resolve_path(text: Any) -> Any:
    if not isinstance(text, str | os.PathLike):
        return text

    def variable(match: re.Match[str]) -> str:
        if match[1] not in os.environ:
            raise InputError(f"the environment variable {match[1]} is not set.")
        return os.environ[match[1]]

    expanded = os.path.expanduser(re.sub(r"\$\{(\w+)\}", variable, os.fspath(text)))
    # Symbolic links are resolved, so that `..` means the same however the folder was reached.
    folder = os.path.realpath(text.folder if isinstance(text, WrittenText) else ".")
    path = os.path.abspath(os.path.join(folder, expanded))
    in_project = not os.path.isabs(expanded) or Path(path).is_relative_to(folder)
    return ProjectPath(path) if in_project else path


def seen_from(folder: Path, path: str) -> str:
    """The path relative to `folder`. It stays absolute if the two share only the root."""
    start = os.path.realpath(folder)
    shared = Path(os.path.commonpath([start, path]))
    return path if shared == shared.parent else os.path.relpath(path, start)


def serialise_path(path: str, info: SerializationInfo) -> str:
    """The context's `paths` is the folder that a dump is stored in, or None to blank them."""
    if not info.context or "paths" not in info.context or not os.path.isabs(path):
        return path
    if (folder := info.context["paths"]) is None:
        return ""
    return seen_from(folder, path) if isinstance(path, ProjectPath) else path


def _file(value: Any, as_text: Any) -> Any:
    # Pydantic's own check would turn a ProjectPath into a plain string.
    return as_text(value) if not isinstance(path := resolve_path(value), str) else path


def _folder_or_name(value: Any, as_text: Any) -> Any:
    path = resolve_path(value)
    return path if isinstance(path, str) and os.path.isdir(path) else as_text(value)


FilePath = Annotated[str, WrapValidator(_file), PlainSerializer(serialise_path)]
FolderOrName = Annotated[str, WrapValidator(_folder_or_name), PlainSerializer(serialise_path)]
"""A folder if there is one of that name, and otherwise a name on a hub."""
