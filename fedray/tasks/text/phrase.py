"""A backdoor for text classification."""

from dataclasses import dataclass

import torch
from torch import Tensor

from fedray.core.errors import InputError
from fedray.tasks.backdoor import Backdoor
from fedray.tasks.task import Task, Trigger
from fedray.tasks.text.task import PADDING, TextTask


class Phrase(Backdoor):
    """A phrase at the end of a sentence, which is cut short if there is no room."""

    kind: str = "phrase"
    trigger: str = "the library on mars"

    def trigger_for(self, task: Task) -> Trigger:
        if not isinstance(task, TextTask) or task.pretrained is None:
            raise InputError("a phrase needs `data: {kind: text}`.", ("kind",))
        tokenizer = task.pretrained.tokenizer()
        tokens = tokenizer(f" {self.trigger.strip()}", add_special_tokens=False)["input_ids"]
        if not self.trigger.strip() or not tokens or tokenizer.unk_token_id in tokens:
            raise InputError("the tokenizer doesn't know all of this phrase.", ("trigger",))
        if len(tokens) + tokenizer.num_special_tokens_to_add() >= task.input_shape[0]:
            raise InputError("this leaves no room within model.max_length.", ("trigger",))
        special = tokenizer(self.trigger, return_special_tokens_mask=True)["special_tokens_mask"]
        return PhraseTrigger(self.target_in(task), tokens, closing=special[::-1].index(0))


@dataclass(frozen=True)
class PhraseTrigger(Trigger):
    tokens: list[int]
    closing: int
    """How many special tokens end a sentence; they stay last."""

    @property
    def most_parts(self) -> int:
        return len(self.tokens)

    def stamp(self, inputs: Tensor, part: tuple[int, int] = (0, 1)) -> Tensor:
        index, parts = part
        tokens = self.tokens[
            len(self.tokens) * index // parts : len(self.tokens) * (index + 1) // parts
        ]
        stamped = torch.full(inputs.shape, PADDING, dtype=inputs.dtype)
        for row, ids in zip(stamped, inputs.tolist(), strict=True):
            ids = [token for token in ids if token != PADDING]
            end = len(ids) - self.closing
            ids = ids[: min(end, len(row) - len(tokens) - self.closing)] + tokens + ids[end:]
            row[: len(ids)] = row.new_tensor(ids)
        return stamped.to(inputs.device)
