from dataclasses import dataclass
from typing import ClassVar

from torch import Tensor

from fedray.core.arrays import Array
from fedray.tasks.task import Examples, Task

PADDING = -1


@dataclass
class TextTask(Task):
    """Inputs are sentences until a model adapts the task, and then padded token ids."""

    evaluation_batch: ClassVar[int] = 64

    def decode(self, stored: Tensor) -> Tensor:
        return stored.long()

    def evaluation_batches(self, examples: Examples, rows: Array) -> list[Array]:
        # Sentences of similar length are batched together, so that little is spent on padding.
        order = (examples.inputs[rows] != PADDING).sum(axis=1).argsort(kind="stable")
        return super().evaluation_batches(examples, rows[order])
