"""Next-token prediction on windows of text."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from fedray.core.arrays import Array
from fedray.core.errors import InputError
from fedray.core.shapes import described
from fedray.tasks.task import Examples, Metrics, Task
from fedray.tasks.text.pretrained import Pretrained
from fedray.tasks.text.task import PADDING

UNSCORED = -2
"""The label of a real position that the loss ignores."""
LOGITS_AT_ONCE = 2**23


class Positions(NamedTuple):
    """A language model's output. Logits are large, so they are made only where they are scored."""

    states: Tensor
    """[batch, up to the longest window, width]."""
    head: Callable[[Tensor], Tensor]

    def logits_at(self, where: Tensor) -> Tensor:
        return self.head(self.states[where[:, : self.states.shape[1]]])


def trimmed(ids: Tensor) -> Tensor:
    """Drop the padding that all rows share. The rest becomes token 0, as no position sees it."""
    return ids[:, : int((ids != PADDING).sum(dim=1).max())].clamp_min(0)


@dataclass(kw_only=True)
class NextTokenTask(Task):
    """A stored row is a span of `tokens`; `classes` are the tokens' names."""

    tokens: Array
    vocabulary: Array | None = None
    """Maps stored tokens to the model's, where they differ."""
    unknown: int | None = None
    pretrained: Pretrained | None = None

    classifies: ClassVar[bool] = False
    one_client_an_owner: ClassVar[bool] = True
    metrics: ClassVar[tuple[str, ...]] = ("accuracy", "perplexity", "loss")

    def check_outputs(self, outputs: object, labels: Tensor) -> None:
        if not isinstance(outputs, Positions):
            raise InputError(f"returned {described(outputs)}; use `lstm` or `hf` for this data.")

    def batch(self, examples: Examples, rows: Array, device: str = "cpu") -> tuple[Tensor, Tensor]:
        starts, lengths = examples.inputs[rows].T
        steps = np.arange(self.input_shape[0] + 1)
        ids = self.tokens[starts[:, None] + np.minimum(steps, lengths[:, None])]
        ids = (ids if self.vocabulary is None else self.vocabulary[ids]).astype(np.int64)
        real = steps[:-1] < lengths[:, None]
        inputs, labels = np.where(real, ids[:, :-1], PADDING), np.where(real, ids[:, 1:], PADDING)
        return torch.from_numpy(inputs).to(device), torch.from_numpy(labels).to(device)

    def loss(self, outputs: Any, labels: Tensor) -> Tensor:
        """Weight each window by its length, so that the batch's mean is the mean over tokens. A
        window with one scored position keeps its full weight.
        """
        scored, lengths = labels >= 0, (labels != PADDING).sum(dim=1).float()
        each = nn.functional.cross_entropy(
            outputs.logits_at(scored), labels[scored], reduction="none"
        )
        sums = each.new_zeros(labels.shape).masked_scatter(scored, each).sum(dim=1)
        return sums / scored.sum(dim=1) * (lengths / lengths.mean())

    @torch.no_grad()
    def evaluate(self, model: nn.Module, split: str, device: str = "cpu") -> Metrics:
        """Accuracy is top-1 over all positions. A word outside the vocabulary is never right."""
        model.eval()
        examples, correct, backdoor_hits = self.splits[split], 0, 0
        total = torch.zeros((), dtype=torch.float64, device=device)
        for inputs, labels in self._by_length(examples, device):
            logits, targets = model(inputs).logits_at(labels >= 0), labels[labels >= 0]
            total += nn.functional.cross_entropy(logits, targets, reduction="sum")
            known = targets != (PADDING if self.unknown is None else self.unknown)
            correct += int((_is_correct(logits, targets) & known).sum())
            if self.trigger is not None:
                stamped = self.trigger.stamp(inputs)
                backdoor_labels = self.trigger.relabel(stamped, labels)
                backdoor_hits += int(
                    _is_correct(
                        model(stamped).logits_at(backdoor_labels >= 0),
                        backdoor_labels[backdoor_labels >= 0],
                    ).sum()
                )
        positions = int(examples.inputs[:, 1].sum())
        loss = total / positions
        metrics = {"accuracy": correct / positions, "perplexity": loss.exp().item()}
        if self.trigger is not None:
            metrics["backdoor_accuracy"] = backdoor_hits / len(examples)
        return metrics | {"loss": loss.item()}

    def _by_length(self, examples: Examples, device: str) -> Iterator[tuple[Tensor, Tensor]]:
        order = examples.inputs[:, 1].argsort(kind="stable")
        size = max(2, LOGITS_AT_ONCE // (len(self.classes) * self.input_shape[0]))
        for first in range(0, len(order), size):
            yield self.batch(examples, order[first : first + size], device)

    def for_clients(self) -> "NextTokenTask":
        return replace(self, pretrained=None)

    @cached_property
    def fingerprint(self) -> str:
        names = ("tokens_sha256", "vocabulary_sha256", "pretrained_sha256")
        return self.digest("".join(self.description.get(name, "") for name in names))


def _is_correct(logits: Tensor, wanted: Tensor) -> Tensor:
    best = logits.max(dim=1)
    return (best.indices == wanted) & ~best.values.isnan()
