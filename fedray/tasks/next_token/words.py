"""Words as tokens, and a vocabulary of the most common."""

import re
from dataclasses import replace
from hashlib import sha256

import numpy as np

from fedray.core.errors import InputError
from fedray.tasks.next_token.corpus import tidy
from fedray.tasks.next_token.task import NextTokenTask

UNKNOWN, END = "<unknown word>", "<end of message>"
WORD = re.compile(r"<\w+>|\w+(?:['\u2019]\w+)*|[^\w\s]")
WINDOWS_AT_ONCE = 4096


def split_words(text: str) -> list[str]:
    """Lower-cased words, single signs, and placeholders such as <url>."""
    return WORD.findall(tidy(text).lower())


class Words:
    identity = f"words {WORD.pattern}"

    def __init__(self) -> None:
        self.numbers = {END: 0}

    def encode(self, texts: list[str]) -> list[list[int]]:
        numbers = self.numbers
        return [
            [*(numbers.setdefault(word, len(numbers)) for word in WORD.findall(text.lower())), 0]
            for text in texts
        ]

    def names(self) -> list[str]:
        return list(self.numbers)


def with_vocabulary(task: NextTokenTask, size: int, kept: list[str]) -> NextTokenTask:
    """Keep the most common words of the training rows. Ties are broken alphabetically."""
    fixed = list(dict.fromkeys([UNKNOWN, END, *split_words(" ".join(kept))]))
    if len(fixed) >= size:
        raise InputError(f"should be above the {len(fixed)} words that are kept.", ("vocabulary",))
    train, names = task.splits["train"], task.classes
    counts = np.zeros(len(names), dtype=np.int64)
    for first in range(0, len(train), WINDOWS_AT_ONCE):
        inputs, _ = task.batch(train, np.arange(first, min(len(train), first + WINDOWS_AT_ONCE)))
        counts += np.bincount(inputs[inputs >= 0].numpy(), minlength=len(names))
    common = sorted((-int(counts[token]), names[token]) for token in np.flatnonzero(counts))
    words = list(dict.fromkeys([*fixed, *(word for _, word in common[:size])]))[:size]
    numbers = {word: number for number, word in enumerate(words)}
    digest = sha256("\n".join(words).encode()).hexdigest()
    return replace(
        task,
        classes=words,
        vocabulary=np.array([numbers.get(name, 0) for name in names], dtype=np.int32),
        unknown=0,
        description=task.description | {"vocabulary_sha256": digest},
    )
