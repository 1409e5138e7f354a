"""A model that classifies text from its characters, and needs no pretrained files."""

from dataclasses import replace
from typing import Annotated

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from fedray.core.arrays import Array
from fedray.core.errors import InputError
from fedray.models.base import Model
from fedray.tasks.task import Examples, Task
from fedray.tasks.text.task import PADDING, TextTask

UNKNOWN = 0


class CharLstm(Model):
    """An LSTM over characters, whose last state gives the class. The defaults are those for
    Shakespeare in Caldas et al., "LEAF: A Benchmark for Federated Settings".
    """

    kind: str = "char_lstm"
    embedding: Annotated[int, Field(ge=1, le=8192)] = 8
    width: Annotated[int, Field(ge=1, le=8192)] = 256
    layers: Annotated[int, Field(ge=1, le=16)] = 2
    max_length: Annotated[int, Field(ge=1, le=32_768)] = 256
    """The length in characters. A longer text keeps its end."""

    def adapt(self, task: Task) -> Task:
        if not isinstance(task, TextTask):
            raise InputError("this model needs `data: {kind: text}`, or LEAF's text.", ("kind",))
        alphabet = sorted(set().union(*task.splits["train"].inputs.tolist()))
        numbers = {character: number for number, character in enumerate(alphabet, UNKNOWN + 1)}
        longest = max(len(text) for split in task.splits.values() for text in split.inputs)
        length = max(1, min(longest, self.max_length))
        splits = {
            name: Examples(_encode(split.inputs, numbers, length), split.labels)
            for name, split in task.splits.items()
        }
        description = task.description | {"alphabet": "".join(alphabet)}
        return replace(task, splits=splits, input_shape=(length,), description=description)

    def build(self, task: Task) -> nn.Module:
        if "alphabet" not in task.description:
            raise InputError("all clients must read the same tokens, and so use char_lstm.")
        characters = len(task.description["alphabet"]) + 1
        return CharacterLstm(characters, self.embedding, self.width, self.layers, len(task.classes))


def _encode(texts: Array, numbers: dict[str, int], length: int) -> Array:
    ids = np.full((len(texts), length), PADDING, dtype=np.min_scalar_type(-len(numbers) - 1))
    for row, text in zip(ids, texts, strict=True):
        tokens = [numbers.get(character, UNKNOWN) for character in text[-length:]] or [UNKNOWN]
        row[: len(tokens)] = tokens
    return ids


class CharacterLstm(nn.Module):
    def __init__(
        self, characters: int, embedding: int, width: int, layers: int, classes: int
    ) -> None:
        super().__init__()
        self.embedding = nn.Embedding(characters, embedding)
        self.lstm = nn.LSTM(embedding, width, layers, batch_first=True)
        self.head = nn.Linear(width, classes)

    def forward(self, ids: Tensor) -> Tensor:
        lengths = (ids != PADDING).sum(dim=1)
        # On a device, reading the longest length would cost more than the padding does.
        longest = int(lengths.max()) if ids.is_cpu else None
        states, _ = self.lstm(self.embedding(ids[:, :longest].clamp_min(UNKNOWN)))
        logits: Tensor = self.head(states[torch.arange(len(ids), device=ids.device), lengths - 1])
        return logits
