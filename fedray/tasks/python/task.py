"""A task whose inputs reach the model as the user's code made them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fedray.core.arrays import Array
from fedray.core.devices import as_tensor
from fedray.tasks.images.task import ImageTask
from fedray.tasks.python.datasets import globally_seeded, read_inputs
from fedray.tasks.task import Examples


@dataclass(frozen=True)
class Storage:
    """How a user's inputs are stored. Images get their channels first, and lie between 0 and 1."""

    axes: tuple[int, ...] | None = None
    low: Array | None = None
    span: Array | None = None

    def __call__(self, values: Array) -> Array:
        if self.axes:
            values = values[:, None] if values.ndim == 3 else values.transpose(self.axes)
        if self.low is not None and self.span is not None:
            values = (values - self.low) / self.span
        is_float = values.dtype.kind in "fb"
        kind = np.float32 if is_float else np.uint8 if self.axes else np.int64
        return np.ascontiguousarray(values, kind)


@dataclass(kw_only=True)
class PythonTask(ImageTask):
    storage: Storage
    source: Any = None
    """The training Dataset, if it has random transforms."""
    source_rows: Array | None = None
    """Each training row's place in it."""

    @property
    def one_by_one_because(self) -> str | None:
        return None if self.source is None else "the Dataset's transforms are random"

    def decode(self, stored: Tensor) -> Tensor:
        return super().decode(stored) if self.image_shape else stored

    def training_batches(
        self, examples: Examples, parts: Sequence[Array]
    ) -> Iterator[tuple[Tensor, Tensor]]:
        if self.source is None or self.source_rows is None or examples is not self.splits["train"]:
            yield from self.batches(examples, parts)
            return
        for rows in parts:
            # Torch's generator has the job's seed.
            with globally_seeded(int(torch.randint(2**32, ()))):
                inputs = self.storage(read_inputs(self.source, self.source_rows[rows].tolist()))
            labels = as_tensor(examples.labels[rows], self.device)
            yield self.decode(as_tensor(inputs, self.device)), labels
