"""Text by author, cut into windows of tokens."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import Field

from fedray.core.arrays import Array
from fedray.core.errors import InputError, under
from fedray.core.streams import stream
from fedray.tasks.next_token import reading
from fedray.tasks.next_token.corpus import Corpus, Tokeniser, tokenised
from fedray.tasks.next_token.task import NextTokenTask
from fedray.tasks.sources import UserData
from fedray.tasks.splits import split_rows
from fedray.tasks.task import Examples, Task


class AuthoredText(UserData):
    """Messages by author, for next-token prediction: JSON Lines, or a folder with
    `shard_by_author/` and `test_data.json`.

    Each author is a client, and a row is a window of their messages. Whole authors are held out.
    """

    kind: str = "authored_text"
    default_model: ClassVar[str] = "lstm"
    author: str = "author"
    """The key that names a message's author."""
    body: str = "body"
    window: Annotated[int, Field(ge=2, le=32_768)] = 64
    """A row's length in tokens. A shorter remainder is kept, and padded."""

    def default_partition(self) -> dict[str, Any]:
        return {"kind": "by", "column": "author"}

    def load(self, owner_column: str | None) -> Task:
        if owner_column not in (None, "author", self.author):
            raise InputError(f"this text can be partitioned by 'author', not {owner_column!r}.")
        with under("path" if self.path else "hub"):
            archive = (
                reading.from_path(Path(self.path), self.author, self.body)
                if self.path
                else reading.from_hub(str(self.hub), self.subset, self.author, self.body)
            )
        return Untokenised({}, [], (), data=self, archive=archive)


@dataclass(kw_only=True)
class Untokenised(Task):
    """Raw text, which a model's tokeniser turns into a task."""

    data: AuthoredText
    archive: reading.Archive

    def tokenise(self, tokeniser: Tokeniser) -> NextTokenTask:
        data = self.data
        with under("data", root=True):
            with under("path" if data.path else "hub"):
                corpus = tokenised(self.archive, tokeniser)
            given = int(corpus.starts[-1] > corpus.starts[-2])
            authors = split_rows(data, np.zeros(corpus.authors + given), given, unit="authors")
        spans = {split: self._windows(corpus, split, ids) for split, ids in authors.items()}
        owners = np.searchsorted(corpus.starts, spans["train"][:, 0], side="right") - 1
        return NextTokenTask(
            splits={name: Examples(rows, np.empty((len(rows), 0))) for name, rows in spans.items()},
            classes=corpus.names,
            input_shape=(data.window,),
            owners=np.array(corpus.author_names, dtype=object)[owners],
            description={
                "authors": {split: len(ids) for split, ids in authors.items()},
                "tokens": len(corpus.tokens),
                "tokens_sha256": corpus.sha256,
                "dropped_rows": {"empty or deleted": corpus.dropped},
            },
            tokens=corpus.tokens,
        )

    def _windows(self, corpus: Corpus, split: str, authors: Array) -> Array:
        """[n, 2]: where each window starts, and how many of its tokens have a next one."""
        data = self.data
        firsts, lasts = corpus.starts[authors], corpus.starts[authors + 1] - 1
        counts = -(-(lasts - firsts) // data.window)
        nth = np.arange(counts.sum()) - np.repeat(counts.cumsum() - counts, counts)
        starts = np.repeat(firsts, counts) + data.window * nth
        spans = np.stack([starts, np.minimum(data.window, np.repeat(lasts, counts) - starts)], 1)
        if most := data.most_rows(split):
            drawn = stream(data.split_seed, "fewer", split).permutation(len(spans))[:most]
            return spans[np.sort(drawn)]
        return spans
