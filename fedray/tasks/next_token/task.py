"""Next-token prediction on windows of text."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from fedray.core.arrays import Array
from fedray.core.devices import as_tensor
from fedray.core.errors import InputError
from fedray.core.shapes import described
from fedray.tasks.next_token import output_layer
from fedray.tasks.task import Chunk, Examples, Metrics, Task
from fedray.tasks.text.task import PADDING

UNSCORED = -2
"""The label of a real position that the loss ignores."""
LOGITS_AT_ONCE = 2**23
FEWEST_POSITIONS = 512
"""With fewer in a chunk, reading the output layer would take longer than its product."""


class Positions(NamedTuple):
    """A language model's output. Logits are large, so they are made only where they are scored."""

    states: Tensor
    """[batch, up to the longest window, width]."""
    head: Callable[[Tensor], Tensor]

    def losses(self, labels: Tensor) -> Tensor:
        """One for each of the `_scored` positions."""
        states, targets = self._scored(labels)
        if layer := output_layer.if_large(self.head, states):
            losses: Tensor = output_layer.CrossEntropy.apply(states, *layer, targets)  # type: ignore[no-untyped-call]
            return losses
        return _cross_entropy(self.head(states), targets, reduction="none")

    def scores(self, labels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The summed loss; and of each position, whether it is right, and its label."""
        states, targets = self._scored(labels)
        if layer := output_layer.if_large(self.head, states):
            found = output_layer.softmax(states, *layer, targets)
            return found.losses.sum(), found.correct, targets
        logits = self.head(states)
        return _cross_entropy(logits, targets, "sum"), _is_correct(logits, targets), targets

    def _scored(self, labels: Tensor) -> tuple[Tensor, Tensor]:
        """States and labels, a position a row. On a device, finding the scored positions would
        wait for it, so the others come too, with the label UNSCORED.
        """
        labels = labels[:, : self.states.shape[1]]
        if labels.is_cpu:
            return self.states[labels >= 0], labels[labels >= 0]
        return self.states.flatten(0, 1), labels.where(labels >= 0, UNSCORED).flatten()


def trimmed(ids: Tensor) -> Tensor:
    """Drop the padding that all rows share, which a batch on a device no longer has. The rest
    becomes token 0, as no position sees it.
    """
    longest = int((ids != PADDING).sum(dim=1).max()) if ids.is_cpu else None
    return ids[:, :longest].clamp_min(0)


@dataclass(kw_only=True)
class NextTokenTask(Task):
    """A stored row is a span of `tokens`; `classes` are the tokens' names."""

    tokens: Array
    vocabulary: Array | None = None
    """Maps stored tokens to the model's, where they differ."""
    unknown: int | None = None

    classifies: ClassVar[bool] = False
    one_client_an_owner: ClassVar[bool] = True
    metrics: ClassVar[tuple[str, ...]] = ("accuracy", "perplexity", "loss")

    def check_outputs(self, outputs: object, labels: Tensor) -> None:
        if not isinstance(outputs, Positions):
            raise InputError(f"returned {described(outputs)}; use `lstm` or `hf` for this data.")

    def batch(
        self, examples: Examples, rows: Array, index: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        width = self.input_shape[0]
        if self.device != "cpu":
            room = self.trigger.shortest_input if self.trigger else 0
            width = max(room, int(examples.inputs[rows, 1].max()))
        if (tokens := self.resident(self.tokens)) is None:
            spans = as_tensor(examples.inputs[rows])
        else:
            spans = self._take(examples.inputs, rows, index)
        starts, lengths = spans[:, :1], spans[:, 1:]
        steps = torch.arange(width + 1, device=spans.device)
        places = starts + torch.minimum(steps, lengths)
        if tokens is None:
            found = self.tokens[places.numpy()]
            found = found if self.vocabulary is None else self.vocabulary[found]
            ids = as_tensor(found.astype(np.int64))
        else:
            ids = tokens[places].long()
            if (
                self.vocabulary is not None
                and (known := self.resident(self.vocabulary)) is not None
            ):
                ids = known[ids].long()
        real = steps[:-1] < lengths
        inputs, labels = ids[:, :-1].where(real, PADDING), ids[:, 1:].where(real, PADDING)
        return inputs.to(self.device), labels.to(self.device)

    def loss(self, outputs: Any, labels: Tensor) -> Tensor:
        """Weight each window by its length, so that the batch's mean is the mean over tokens. A
        window with one scored position keeps its full weight.
        """
        scored, lengths = labels >= 0, (labels != PADDING).sum(dim=1).float()
        each: Tensor = outputs.losses(labels)
        if labels.is_cpu:
            each = each.new_zeros(labels.shape).masked_scatter(scored, each)
        sums = each.view(len(labels), -1).sum(dim=1)
        return sums / scored.sum(dim=1) * (lengths / lengths.mean())

    def chunks(self, split: str) -> list[Chunk]:
        order = self.splits[split].inputs[:, 1].argsort(kind="stable")
        positions = max(FEWEST_POSITIONS, LOGITS_AT_ONCE // len(self.classes))
        size = max(2, positions // self.input_shape[0])
        parts, forms = np.split(order, range(size, len(order), size)), {False, bool(self.trigger)}
        return [Chunk(rows, triggered) for triggered in sorted(forms) for rows in parts]

    def measure_batch(self, model: nn.Module, inputs: Tensor, labels: Tensor) -> Tensor:
        """The summed loss, and how many positions are right."""
        loss, correct, targets = model(inputs).scores(labels)
        known = targets != (PADDING if self.unknown is None else self.unknown)
        return torch.stack([loss.double(), (correct & known).sum().double()])

    def merge(self, split: str, chunks: Sequence[Chunk], measured: Sequence[Array]) -> Metrics:
        """Accuracy is top-1 over all positions. A word outside the vocabulary is never right."""
        examples, clean = self.splits[split], sum(not chunk.triggered for chunk in chunks)
        loss, accuracy = torch.from_numpy(sum(measured[:clean]) / examples.inputs[:, 1].sum())
        metrics = {"accuracy": accuracy.item(), "perplexity": loss.exp().item()}
        if clean < len(chunks):
            hits = sum(float(right) for _, right in measured[clean:])
            metrics["backdoor_accuracy"] = hits / len(examples)
        return metrics | {"loss": loss.item()}

    @cached_property
    def fingerprint(self) -> str:
        names = ("tokens_sha256", "vocabulary_sha256", "pretrained_sha256")
        return self.digest("".join(self.description.get(name, "") for name in names))


def _cross_entropy(logits: Tensor, labels: Tensor, reduction: str) -> Tensor:
    return nn.functional.cross_entropy(logits, labels, ignore_index=UNSCORED, reduction=reduction)


def _is_correct(logits: Tensor, wanted: Tensor) -> Tensor:
    best = logits.max(dim=1)
    return (best.indices == wanted) & ~best.values.isnan()
