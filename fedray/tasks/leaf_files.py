"""LEAF's JSON files: `users`, and `user_data` with each user's lists `x` and `y`."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fedray.core.arrays import Array
from fedray.core.errors import InputError
from fedray.tasks.given_splits import split_named
from fedray.tasks.images.folders import entries, split_folders, subfolders

TWEET_FIELDS, TWEET_TEXT = (5, 6), 4


class UserRows(NamedTuple):
    user: str
    inputs: Array
    """Floats, or objects that are text."""
    labels: list[Any]


def leaf_files(path: Path) -> tuple[dict[str, list[Path]], dict[str, str]]:
    """The files by split, and what else lies there."""
    if not path.is_dir():
        return {"train": [path]}, {}
    # LEAF's scripts write into a folder named data, beside their raw and intermediate files.
    root = path / "data" if (path / "data").is_dir() and not _json_files(path) else path
    folders = split_folders(subfolders(root))
    if "train" in folders:
        files = {split: _json_files(folder) for split, folder in folders.items()}
    else:
        folders, files = {}, {"train": []}
        for file in _json_files(root):
            files.setdefault(split_named(file.stem) or "train", []).append(file)
    if not files["train"]:
        raise InputError(f"{path} holds no .json files to train on, as in train/all_data.json.")
    used = {*folders.values(), *(file for paths in files.values() for file in paths)}
    others = [one for folder in (root, *folders.values()) for one in entries(folder)]
    why = "not a .json file of a split"
    return files, {one.relative_to(path).as_posix(): why for one in others if one not in used}


def _json_files(folder: Path) -> list[Path]:
    return [path for path in entries(folder) if path.suffix.lower() == ".json"]


def read_users(files: list[Path]) -> list[UserRows]:
    """Read the users, sorted by id, as the order of the files is arbitrary."""
    return sorted((rows for file in files for rows in _users(file)), key=lambda rows: rows.user)


def _users(path: Path) -> Iterator[UserRows]:
    try:
        content = json.loads(path.read_bytes())
    except OSError as error:
        raise InputError(f"can't read {path}: {error.strerror}.") from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not JSON in UTF-8: {error}") from error
    user_data = content.get("user_data") if isinstance(content, dict) else None
    if not isinstance(user_data, dict):
        raise InputError(f"{path} is not in LEAF's form: an object with `users` and `user_data`.")
    listed = content.get("users", [*user_data])
    if not isinstance(listed, list) or len(listed) != len(user_data):
        raise InputError(f"{path}: `users` should list exactly the users in `user_data`.")
    for user, record in user_data.items():
        place = f"{path.name}, user {user!r}"
        x, y = (record.get(key) if isinstance(record, dict) else None for key in "xy")
        if not isinstance(x, list) or not isinstance(y, list) or len(x) != len(y):
            raise InputError(f"{place}: needs two lists of one length, `x` and `y`.")
        if any(isinstance(label, dict) for label in y):
            raise InputError(
                f"{place}: `y` holds tokens to predict, as in LEAF's Reddit. Read the comments "
                "themselves with `data: {kind: authored_text}`."
            )
        yield UserRows(user, _inputs(x, place), y)


def _inputs(x: list[Any], place: str) -> Array:
    x = [row[TWEET_TEXT] if _is_tweet(row) else row for row in x]
    if all(isinstance(row, str) for row in x):
        return np.array(x, dtype=object)
    try:
        with np.errstate(over="ignore"):
            numbers = np.array(x, dtype=np.float32).reshape(len(x), *np.shape(x[0]) or (1,))
    except (ValueError, TypeError, OverflowError) as error:
        raise InputError(
            f"{place}: the rows of `x` should all be text, Sent140's records, or lists of numbers "
            "of one length."
        ) from error
    if not numbers.size or not np.isfinite(numbers).all():
        raise InputError(f"{place}: `x` has a missing or infinite number.")
    return numbers


def _is_tweet(row: Any) -> bool:
    """Sent140's id, date, query, user and text. Only the id may be a number."""
    fields = row if isinstance(row, list) and len(row) in TWEET_FIELDS else []
    return bool(fields) and all(isinstance(field, str) for field in fields[1:])
