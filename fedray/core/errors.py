"""The errors that reach users."""

import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from lzma import LZMAError
from zipfile import BadZipFile

Key = tuple[str | int, ...]

UNREADABLE = (OSError, EOFError, zlib.error, LZMAError, BadZipFile)
"""What reading a missing, truncated or damaged file raises, compressed or not."""


class InputError(ValueError):
    """Bad input. `key` leads to the setting at fault, so that its file and line can be named."""

    def __init__(self, message: str, key: Key = ()) -> None:
        super().__init__(message)
        self.key, self.rooted = key, False


class RunError(RuntimeError):
    """A run stopped for a reason other than its input."""


class ServerLost(RunError):
    """A run's parameter server died, or its node did. The run can go on from its checkpoint."""


@contextmanager
def under(*key: str | int, root: bool = False) -> Iterator[None]:
    """Prefix `key` to the keys of input errors raised inside. With `root` it is the last prefix."""
    try:
        yield
    except InputError as error:
        if not error.rooted:
            error.key, error.rooted = (*key, *error.key), root
        raise


def suggest(word: object, choices: Iterable[str]) -> str:
    """A sentence that offers the nearest choice, or lists the choices if none is near."""
    names = list(choices)
    folded = {name.casefold(): name for name in names}
    if near := get_close_matches(str(word).casefold(), folded, n=1):
        return f"Did you mean {folded[near[0]]!r}?"
    shown = ", ".join(names[:30]) + (", ..." if len(names) > 30 else "")
    return f"Choose from: {shown}." if names else "There is nothing to choose from."


def unknown_key(key: str, known: Iterable[str]) -> InputError:
    return InputError(f"unknown key. {suggest(key, known)}", (key,))


def unknown_kind(noun: str, name: object, known: Iterable[str]) -> InputError:
    return InputError(f"unknown {noun} {name!r}. {suggest(name, sorted(known))}", ("kind",))
