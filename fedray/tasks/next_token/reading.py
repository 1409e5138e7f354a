"""Messages and their authors, one at a time, so that a corpus need not fit in memory."""

import io
import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from hashlib import file_digest, sha256
from pathlib import Path
from typing import Any

import fsspec

from fedray.core.errors import UNREADABLE, InputError, suggest
from fedray.tasks.hub import hub_splits

SHARDS, TEST_FILE = "shard_by_author", "test_data.json"
LONGEST_LINE = 2**24

Message = tuple[str | None, str]
"""An author and a body. The data's own test text has no author."""


@dataclass(frozen=True)
class Archive:
    digest: str
    """Changes when the content does."""
    messages: Callable[[], Iterator[Message]]


def from_path(path: Path, author: str, body: str) -> Archive:
    if not path.is_dir():
        return Archive(_digest([path], author, body), partial(_from_lines, path, author, body))
    folder = path if path.name == SHARDS else path / SHARDS
    if not folder.is_dir():
        raise InputError(f"{path} holds no folder {SHARDS}. Name one that does, or a .jsonl file.")
    shards = sorted(file for file in folder.iterdir() if file.is_file() and file.name[0] != ".")
    tests = list(folder.parent.glob(TEST_FILE))
    names = [shard.name for shard in shards]
    return Archive(_digest(shards + tests, *names), partial(_from_shards, shards, tests))


def from_hub(name: str, subset: str | None, author: str, body: str) -> Archive:
    splits = hub_splits(name, subset)
    for column in (author, body):
        if column not in splits["train"].column_names:
            hint = suggest(column, splits["train"].column_names)
            raise InputError(f"{name!r} has no column {column!r}. {hint}")
    states = [split._fingerprint for split in splits.values()]
    return Archive(_digest([], author, body, *states), partial(_from_hub, splits, author, body))


def _from_hub(splits: dict[str, Any], author: str, body: str) -> Iterator[Message]:
    for name, split in splits.items():
        for number, record in enumerate(split.select_columns([author, body]), start=1):
            who, text = _fields(record, author, body, f"split {name}, row {number}")
            yield who if name == "train" else None, text


def _from_lines(path: Path, author: str, body: str) -> Iterator[Message]:
    for place, record in _json_lines(path):
        yield _fields(record, author, body, place)


def _from_shards(shards: list[Path], tests: list[Path]) -> Iterator[Message]:
    for path in shards + tests:
        who = None if path in tests else path.name
        for place, text in _json_lines(path):
            if not isinstance(text, str):
                raise InputError(f"{place} should be one JSON string, in double quotes.")
            yield who, text


def _fields(record: Any, author: str, body: str, place: str) -> Message:
    if not isinstance(record, dict):
        raise InputError(f"{place} should be one JSON object with {author!r} and {body!r}.")
    for key in (author, body):
        if key not in record:
            raise InputError(f"{place} has no {key!r}. {suggest(key, record)}")
        if isinstance(record[key], dict | list):
            raise InputError(f"{place}: {key!r} should be text.")
    who, text = ("" if record[key] is None else str(record[key]) for key in (author, body))
    return who.strip(), text


def _json_lines(path: Path) -> Iterator[tuple[str, Any]]:
    with _reading(path), path.open("rb") as raw:
        unpack = fsspec.compression.compr[fsspec.utils.infer_compression(path.name)]
        text = io.TextIOWrapper(unpack(raw, mode="rb"), encoding="utf-8-sig")
        for number, line in enumerate(iter(partial(text.readline, LONGEST_LINE), ""), start=1):
            place = f"{path.name}, line {number}"
            if len(line) == LONGEST_LINE:
                raise InputError(f"{place} is longer than {LONGEST_LINE:,} characters.")
            if line.strip():
                try:
                    yield place, json.loads(line)
                except (json.JSONDecodeError, RecursionError) as error:
                    raise InputError(
                        f"{place} is not JSON ({getattr(error, 'msg', error)}). The file should "
                        "be UTF-8 text with one message per line."
                    ) from error


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except UnicodeError as error:
        raise InputError(f"{path.name} is not UTF-8 text. Unpack it, or save it so.") from error
    except FileNotFoundError as error:
        raise InputError(f"there is no file {path}.") from error
    except UNREADABLE as error:
        raise InputError(f"can't read {path}: {error}") from error


def _digest(paths: list[Path], *notes: str) -> str:
    digest = sha256(json.dumps(notes).encode())
    for path in paths:
        with _reading(path), path.open("rb") as file:
            digest.update(file_digest(file, "sha256").digest())
    return digest.hexdigest()
