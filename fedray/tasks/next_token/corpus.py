"""An archive's tokens, grouped by author. They are computed once, cached and memory-mapped."""

import json
import unicodedata
from array import array
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from hashlib import file_digest, sha256
from itertools import chain, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Protocol

import numpy as np
from platformdirs import user_cache_path

from fedray.core.arrays import Array
from fedray.core.errors import InputError
from fedray.tasks.next_token.reading import Archive

CACHE_FORMAT = 2
MESSAGES_AT_ONCE = 10_000
# Reddit's placeholders. If kept, all deleted accounts would form one huge client.
GONE = ("", "[deleted]", "[removed]")


class Tokeniser(Protocol):
    identity: str

    def encode(self, texts: list[str]) -> list[list[int]]:
        """Each text's tokens, followed by one that ends a message."""
        ...

    def names(self) -> list[str]:
        """The tokens' names by number, once all texts are encoded."""
        ...


@dataclass(frozen=True)
class Corpus:
    tokens: Array
    starts: Array
    """Offsets into `tokens`: of each author in sorted order, of the test text, and of the end."""
    names: list[str]
    sha256: str
    dropped: int
    author_names: list[str]

    @property
    def authors(self) -> int:
        return len(self.starts) - 2


def tokenised(archive: Archive, tokeniser: Tokeniser) -> Corpus:
    key = sha256(f"{CACHE_FORMAT} {archive.digest} {tokeniser.identity}".encode()).hexdigest()
    folder = user_cache_path("fedray") / "tokens" / key[:32]
    try:
        if not folder.exists():
            folder.parent.mkdir(parents=True, exist_ok=True)
            with TemporaryDirectory(dir=folder.parent) as scratch:
                _write(archive, tokeniser, Path(scratch))
                with suppress(OSError):  # Another process may have been faster.
                    Path(scratch).rename(folder)
        tokens = np.asarray(np.load(folder / "tokens.npy", mmap_mode="r"))
        notes = json.loads((folder / "notes.json").read_bytes())
        return Corpus(tokens, np.load(folder / "starts.npy"), **notes)
    except InputError:
        raise
    except (OSError, ValueError, EOFError) as error:
        raise InputError(f"can't keep tokens in {folder}: {error}. It may be deleted.") from error


def _write(archive: Archive, tokeniser: Tokeniser, folder: Path) -> None:
    numbers: dict[str | None, int] = {None: 0}
    owners, lengths, dropped = array("i"), array("i"), 0
    messages = archive.messages()
    with (folder / "unsorted").open("wb") as unsorted:
        while batch := list(islice(messages, MESSAGES_AT_ONCE)):
            kept = [(who, tidy(text)) for who, text in batch if who not in GONE]
            kept = [(who, text) for who, text in kept if text not in GONE]
            encoded = tokeniser.encode([text for _, text in kept]) if kept else []
            owners.extend(numbers.setdefault(who, len(numbers)) for who, _ in kept)
            lengths.extend(map(len, encoded))
            array("i", chain.from_iterable(encoded)).tofile(unsorted)
            dropped += len(batch) - len(kept)
    if len(numbers) == 1:
        raise InputError("there is no message with both an author and a body.")

    authors = sorted(name for name in numbers if name is not None)
    ranks = np.argsort([*map(numbers.__getitem__, authors), 0]).astype(np.int32)[owners]
    sizes = np.bincount(ranks, lengths, minlength=len(numbers)).astype(np.int64)
    np.save(folder / "starts.npy", np.concatenate([[0], sizes.cumsum()]))
    with (folder / "tokens.npy").open("wb") as file:
        header = {"descr": "<i4", "fortran_order": False, "shape": (int(sizes.sum()),)}
        np.lib.format.write_array_header_1_0(file, header)
        for piece in _by_author(folder / "unsorted", ranks, np.asarray(lengths)):
            piece.tofile(file)
    (folder / "unsorted").unlink()
    with (folder / "tokens.npy").open("rb") as written:
        digest = file_digest(written, "sha256").hexdigest()
    notes = {
        "names": tokeniser.names(),
        "sha256": digest,
        "dropped": dropped,
        "author_names": authors,
    }
    (folder / "notes.json").write_text(json.dumps(notes))


def _by_author(path: Path, ranks: Array, lengths: Array) -> Iterator[Array]:
    tokens, ends = np.memmap(path, dtype=np.int32, mode="r"), lengths.cumsum(dtype=np.int64)
    order = ranks.argsort(kind="stable")
    for first in range(0, len(order), MESSAGES_AT_ONCE):
        chosen = order[first : first + MESSAGES_AT_ONCE]
        shifts = np.repeat(ends[chosen] - lengths[chosen].cumsum(), lengths[chosen])
        yield tokens[np.arange(len(shifts)) + shifts]


def tidy(text: str) -> str:
    # JSON can hold half of a surrogate pair, which no tokenizer takes.
    whole = text.encode(errors="replace").decode()
    return " ".join(unicodedata.normalize("NFC", whole).split())
