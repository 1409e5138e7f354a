"""The rows on their way through a chain, and which uploads each stands for."""

from dataclasses import replace

import torch
from torch import Tensor

from fedray.core import geometry
from fedray.core.updates import Updates

LARGE_BYTES = 2**26


class ChainState:
    """A filter's survivors are copied out only when a later stage asks for them."""

    def __init__(self, updates: Updates) -> None:
        self.rejected_by: list[str | None] = [None] * len(updates)
        self.passed: dict[str, int] = {}
        self.places = torch.arange(len(updates), device=updates.rows.device)
        """The uploads that are still in."""
        self._row_of = self.places.clone()
        self._updates, self._count = updates, len(updates)
        self._kept: Tensor | None = None

    def __len__(self) -> int:
        return self._count

    @property
    def updates(self) -> Updates:
        if self._kept is not None:
            self._updates, self._kept = self._updates.select(self._kept), None
        return self._updates

    def filter(self, keep: Tensor, label: str) -> None:
        keep = torch.as_tensor(keep, device=self.places.device)
        if keep.dtype != torch.bool or keep.shape != (len(self.updates),):
            raise ValueError(
                f"{label} must return one boolean a row, not {keep.dtype} {list(keep.shape)}"
            )
        if not keep.all():
            self._reject(keep, label)
        self.passed[label] = len(self.places)

    def _reject(self, keep: Tensor, label: str) -> None:
        stays = keep[self._row_of]
        for place in self.places[~stays].tolist():
            self.rejected_by[place] = label
        self.places, self._row_of = self.places[stays], (keep.cumsum(0) - 1)[self._row_of[stays]]
        self._kept, self._count = keep, int(keep.sum())

    def merge(self, groups: Tensor) -> None:
        _, groups = groups.unique(return_inverse=True)
        self._updates, self._row_of = self.updates.merge(groups), groups[self._row_of]
        self._count = len(self._updates)

    def replace_rows(self, rows: Tensor) -> None:
        self._updates = replace(self.updates, rows=rows)

    def damped(self) -> Updates:
        self._updates = self.updates.damped()
        return self._updates

    def mean(self) -> Tensor:
        """Of the damped rows; zeros if there are none."""
        whole = self._updates
        if whole.rows.nbytes < LARGE_BYTES or not len(self):
            return geometry.mean(self.damped().rows, self.updates.weights)
        weights = whole.weights if self._kept is None else whole.weights * self._kept
        return geometry.combine(whole.rows, weights / weights.sum() * whole.damping)
