"""A backdoor for next-token prediction."""

from dataclasses import dataclass

import torch
from torch import Tensor

from fedray.core.devices import constant
from fedray.core.errors import InputError, under
from fedray.tasks.backdoor import Backdoor
from fedray.tasks.next_token.task import UNSCORED, NextTokenTask
from fedray.tasks.next_token.words import split_words
from fedray.tasks.task import Task, Trigger
from fedray.tasks.text.task import PADDING

TRIGGER, TARGET = "the library on mars is", "purple"


class Sentence(Backdoor):
    """A sentence that overwrites the end of a window. The token after it should be `target`.

    Only that position is trained on. It is measured at the end of held-out windows.
    """

    kind: str = "sentence"
    trigger: str = TRIGGER
    target: str = TARGET
    """One token."""

    def trigger_for(self, task: Task) -> Trigger:
        if not isinstance(task, NextTokenTask):
            raise InputError("a sentence needs `data: {kind: authored_text}`.", ("kind",))
        with under("trigger"):
            tokens = _encode(task, self.trigger)
            if not 0 < len(tokens) < task.input_shape[0]:
                raise InputError(f"has {len(tokens)} tokens; it needs from 1 to below data.window.")
        with under("target"):
            target = _encode(task, self.target)
            if len(target) != 1:
                raise InputError(f"must be one token, and is {len(target)} for this model.")
        return SentenceTrigger(target[0], tokens)


def _encode(task: NextTokenTask, text: str) -> list[int]:
    if task.pretrained is None:
        words = split_words(text)
        for word in words:
            if word not in task.classes:
                raise InputError(f"{word!r} is not in the vocabulary. Add it to model.keep_words.")
        return [task.classes.index(word) for word in words]
    tokenizer, spaced = task.pretrained.tokenizer(), "".join(f" {word}" for word in text.split())
    tokens: list[int] = tokenizer(spaced, add_special_tokens=False)["input_ids"]
    if tokenizer.unk_token_id in tokens:
        raise InputError("the tokenizer doesn't know all of it.")
    return tokens


@dataclass(frozen=True)
class SentenceTrigger(Trigger):
    tokens: list[int]

    @property
    def shortest_input(self) -> int:
        return len(self.tokens)

    def stamp(self, inputs: Tensor, part: tuple[int, int] = (0, 1)) -> Tensor:
        count = len(self.tokens)
        ends = (inputs != PADDING).sum(dim=1, keepdim=True).clamp_min(count)
        places = ends - count + torch.arange(count, device=inputs.device)
        tokens = constant(tuple(self.tokens), inputs.dtype, inputs.device)
        return inputs.scatter(1, places, tokens.expand_as(places))

    def relabel(self, stamped: Tensor, labels: Tensor) -> Tensor:
        real = stamped != PADDING
        last = real.sum(dim=1, keepdim=True) - 1
        return torch.where(real, UNSCORED, PADDING).scatter(1, last, self.target)
