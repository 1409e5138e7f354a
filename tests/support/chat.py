"""A small corpus of messages by author."""

import json
from pathlib import Path

import numpy as np

from support.tiny_transformers import WORDS


def chat(authors=30):
    """Each message counts up, so the next word can be learned."""
    rng = np.random.default_rng(0)
    starts = rng.integers(0, 24, authors * 8)
    return [
        {"author": f"a{rng.integers(authors):02}", "body": " ".join(WORDS[7 + s : 13 + s])}
        for s in starts
    ]


def write(records, name="chat.jsonl"):
    Path(name).write_text("".join(json.dumps(record) + "\n" for record in records))
    return name


def chat_scenario(path=None, **changes):
    return {
        "rounds": 2,
        "data": {"kind": "authored_text", "path": path or write(chat()), "window": 12},
        "model": {"kind": "lstm", "width": 16},
        "train": {"optimizer": "adam", "lr": 0.03},
    } | changes
