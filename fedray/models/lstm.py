"""A word-level LSTM for next-token prediction."""

from typing import Annotated

from pydantic import Field
from torch import Tensor, nn

from fedray.core.errors import InputError
from fedray.core.settings import BelowOne
from fedray.models.base import Model
from fedray.tasks.next_token.data import Untokenised
from fedray.tasks.next_token.sentence import TARGET, TRIGGER
from fedray.tasks.next_token.task import Positions, trimmed
from fedray.tasks.next_token.words import Words, with_vocabulary
from fedray.tasks.task import Task


class Lstm(Model):
    """A word-level LSTM whose output layer shares the embedding's weights.

    The defaults are those of Bagdasaryan et al., "How To Backdoor Federated Learning".
    """

    kind: str = "lstm"
    width: Annotated[int, Field(ge=1, le=8192)] = 200
    """The width of the embedding and of each layer."""
    layers: Annotated[int, Field(ge=1, le=16)] = 2
    dropout: BelowOne = 0.2
    vocabulary: Annotated[int, Field(ge=3, le=1_000_000)] = 50_000
    """The vocabulary's size. It has the most common words of the training rows."""
    keep_words: list[str] = [*TRIGGER.split(), TARGET]
    """Words that are always in the vocabulary; by default those of the `sentence` backdoor."""

    def adapt(self, task: Task) -> Task:
        if not isinstance(task, Untokenised):
            raise InputError("this model needs `data: {kind: authored_text}`.", ("kind",))
        return with_vocabulary(task.tokenise(Words()), self.vocabulary, self.keep_words)

    def build(self, task: Task) -> nn.Module:
        return TiedLstm(len(task.classes), self.width, self.layers, self.dropout)


class TiedLstm(nn.Module):
    def __init__(self, words: int, width: int, layers: int, dropout: float) -> None:
        super().__init__()
        self.embedding, self.dropout = nn.Embedding(words, width), nn.Dropout(dropout)
        between = dropout if layers > 1 else 0
        self.lstm = nn.LSTM(width, width, layers, batch_first=True, dropout=between)
        self.head = nn.Linear(width, words)
        self.head.weight = self.embedding.weight
        nn.init.uniform_(self.embedding.weight, -0.1, 0.1)
        nn.init.zeros_(self.head.bias)

    def forward(self, ids: Tensor) -> Positions:
        states, _ = self.lstm(self.dropout(self.embedding(trimmed(ids))))
        return Positions(self.dropout(states), self.head)
