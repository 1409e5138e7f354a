"""Segmentation: a class for each pixel, scored by Dice over whole volumes."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from statistics import fmean
from typing import ClassVar, NamedTuple

import numpy as np
import pandas as pd
import torch
from safetensors.numpy import save
from torch import Tensor, nn

from fedray.core.arrays import Array
from fedray.core.devices import to_host
from fedray.core.errors import InputError
from fedray.tasks.segmentation.sample_slices import SLICES, client_slices, held_out_slices
from fedray.tasks.task import Chunk, ClientSample, Examples, Metrics, Task

SMOOTHING = 1.0
VOLUMES = "volumes.json"


class Volume(NamedTuple):
    source: str
    patient: str
    phase: str
    slices: int


@dataclass(kw_only=True)
class SegmentationTask(Task):
    """Class 0 is the background, which neither the loss nor the metrics count."""

    volumes: dict[str, list[Volume]]
    """Each split's volumes, in the order of its rows."""

    evaluation_batch: ClassVar[int] = 16
    classifies: ClassVar[bool] = False
    metrics: ClassVar[tuple[str, ...]] = ("dice", "loss")

    def check_outputs(self, outputs: object, labels: Tensor) -> None:
        try:
            super().check_outputs(outputs, labels)
        except InputError as error:
            message = f"must give a class for each pixel, as `unet` does. It {error}"
            raise InputError(message, ("kind",)) from None

    def batch(
        self, examples: Examples, rows: Array, index: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        inputs, labels = super().batch(examples, rows, index)
        return inputs, labels.long()

    def loss(self, outputs: Tensor, labels: Tensor) -> Tensor:
        """1 - soft Dice over the whole batch, as many slices lack a class."""
        found, true = outputs.softmax(dim=1)[:, 1:], self._foreground(labels)
        overlap, sizes = (found * true).sum(dim=(0, 2, 3)), (found + true).sum(dim=(0, 2, 3))
        return (1 - (2 * overlap + SMOOTHING) / (sizes + SMOOTHING)).mean().expand(len(labels))

    def _foreground(self, masks: Tensor) -> Tensor:
        classes = torch.arange(1, len(self.classes), device=masks.device)
        return masks[:, None] == classes[:, None, None]

    def chunks(self, split: str) -> list[Chunk]:
        """One for each volume."""
        ends = np.cumsum([volume.slices for volume in self.volumes[split]])
        return list(map(Chunk, np.split(np.arange(ends[-1]), ends[:-1])))

    def measure_batch(self, model: nn.Module, inputs: Tensor, labels: Tensor) -> Tensor:
        """Each class's Dice, then the loss. A class in neither mask nor prediction is NaN."""
        outputs = torch.cat([model(part) for part in inputs.split(self.evaluation_batch)])
        return torch.cat([self._dice(outputs, labels), self.loss(outputs, labels)[:1].double()])

    def _dice(self, outputs: Tensor, labels: Tensor) -> Tensor:
        found, true = self._foreground(outputs.nan_to_num().argmax(dim=1)), self._foreground(labels)
        sizes = found.sum(dim=(0, 2, 3)) + true.sum(dim=(0, 2, 3))
        return 2 * (found & true).sum(dim=(0, 2, 3)).double() / sizes

    def score(self, outputs: Tensor, labels: Tensor) -> Metrics:
        """Of any slices, taken as one volume."""
        return {"dice": self._dice(outputs, labels).nanmean().item()}

    def merge(self, split: str, chunks: Sequence[Chunk], measured: Sequence[Array]) -> Metrics:
        table = self._by_volume(split, measured)
        by_class = {f"dice_{name}": float(table[name].mean()) for name in self.classes[1:]}
        metrics = {"dice": fmean(by_class.values()), **by_class}
        if table["source"].nunique() > 1:
            for source, rows in table.groupby("source"):
                metrics[f"dice_{source}"] = float(rows[self.classes[1:]].mean().mean())
        return metrics | {"loss": float(table["loss"].mean())}

    @torch.no_grad()
    def exports(
        self, split: str, final_model: AbstractContextManager[nn.Module], client: ClientSample
    ) -> dict[str, bytes]:
        with final_model as model:
            measured = to_host([*self.measure(model, split, self.chunks(split), None)])
            volumes = self._by_volume(split, measured).to_json(orient="records", indent=1)
            tensors = held_out_slices(self, split, model)
        return {SLICES: save(tensors | client_slices(self, client)), VOLUMES: volumes.encode()}

    def _by_volume(self, split: str, measured: Sequence[Array]) -> pd.DataFrame:
        scores = pd.DataFrame(np.stack(measured), columns=[*self.classes[1:], "loss"])
        return pd.DataFrame(self.volumes[split]).join(scores)
