from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from fedray.tasks.task import Examples, Task
from fedray.tasks.text.pretrained import Pretrained

PADDING = -1


@dataclass
class TextTask(Task):
    """Inputs are sentences until a model adapts the task, and then padded token ids."""

    pretrained: Pretrained | None = None

    evaluation_batch: ClassVar[int] = 64

    def decode(self, stored: Tensor) -> Tensor:
        return stored.long()

    def predict(
        self, model: nn.Module, examples: Examples, device: str = "cpu", triggered: bool = False
    ) -> Tensor:
        # Sentences of similar length are batched together, so that little is spent on padding.
        order = (examples.inputs != PADDING).sum(axis=1).argsort(kind="stable")
        by_length = Examples(examples.inputs[order], examples.labels[order])
        return super().predict(model, by_length, device, triggered)[torch.tensor(np.argsort(order))]

    def for_clients(self) -> "TextTask":
        return replace(self, pretrained=None)

    def packed(self) -> Callable[[], Task]:
        if self.pretrained is None:
            return super().packed()
        return partial(self._with_files, self.pretrained.packed())

    def _with_files(self, unpack: Callable[[], Pretrained]) -> Task:
        return replace(self, pretrained=unpack())

    @cached_property
    def fingerprint(self) -> str:
        return self.digest(self.pretrained.fingerprint if self.pretrained else "")
