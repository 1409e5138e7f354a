from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import ClassVar, Self

from torch import Tensor

from fedray.core.arrays import Array
from fedray.tasks.task import Examples, Task
from fedray.tasks.text.pretrained import Pretrained

PADDING = -1


@dataclass
class PretrainedTask(Task):
    """A task whose tokens may be those of a pretrained model."""

    pretrained: Pretrained | None = None

    def for_clients(self) -> Self:
        return replace(self, pretrained=None)

    def packed(self) -> Callable[[], Task]:
        if self.pretrained is None:
            return super().packed()
        return partial(self._with_files, self.pretrained.packed())

    def _with_files(self, unpack: Callable[[], Pretrained]) -> Task:
        return replace(self, pretrained=unpack())


@dataclass
class TextTask(PretrainedTask):
    """Inputs are sentences until a model adapts the task, and then padded token ids."""

    evaluation_batch: ClassVar[int] = 64

    def decode(self, stored: Tensor) -> Tensor:
        return stored.long()

    def evaluation_batches(self, examples: Examples, rows: Array) -> list[Array]:
        # Sentences of similar length are batched together, so that little is spent on padding.
        order = (examples.inputs[rows] != PADDING).sum(axis=1).argsort(kind="stable")
        return super().evaluation_batches(examples, rows[order])

    @cached_property
    def fingerprint(self) -> str:
        return self.digest(self.pretrained.fingerprint if self.pretrained else "")
