"""The open round's uploads, with their values as the rows of one matrix on the server's device."""

from collections.abc import Sequence
from itertools import groupby

import torch
from torch import Tensor

from fedray.core.blocks import over_blocks
from fedray.core.jobs import Job, Upload

BLOCK = 2**19
REUSED_BYTES = 2**25


class UpdateBuffer:
    """An upload is copied in as it comes, so that the memory it came in can be freed at once."""

    def __init__(self, rows: int, width: int, device: str = "cpu") -> None:
        self.matrix = torch.empty(rows, width, device=device)
        self.uploads: list[Upload] = []
        """In order of arrival. It is complete once every reserved row has its upload."""
        self.places: dict[int, int] = {}
        """The reserved rows that are still empty, by their jobs' serial numbers."""
        self._added: dict[int, Upload] = {}

    @property
    def rows(self) -> Tensor:
        return self.matrix[: len(self.uploads)]

    def reserve(self, jobs: Sequence[Job]) -> None:
        """Give the next rows to these jobs, whose uploads may come in any order."""
        filled = len(self.uploads)
        self.places = {job.serial: place for place, job in enumerate(jobs, filled)}
        if filled + len(jobs) > len(self.matrix):
            rows = self.rows
            self.matrix = rows.new_empty(max(2 * filled, filled + len(jobs)), rows.shape[1])
            for upload, row in zip(self.uploads, self.matrix[:filled].copy_(rows), strict=True):
                upload.values = row

    def add(self, uploads: Sequence[Upload]) -> None:
        added = {self.places.pop(upload.job.serial): upload for upload in uploads}
        for _, pairs in groupby(enumerate(sorted(added)), lambda pair: pair[1] - pair[0]):
            neighbours = [place for _, place in pairs]
            rows = self.matrix[neighbours[0] : neighbours[-1] + 1]
            _copy([added[place].values for place in neighbours], rows)
            for place, row in zip(neighbours, rows.unbind(), strict=True):
                added[place].values = row
        self._added |= added
        if not self.places:
            self.uploads += [upload for _, upload in sorted(self._added.items())]
            self._added = {}

    def clear(self) -> None:
        """A large matrix serves the next round too, as fresh pages are slow to fault in."""
        self.uploads = []
        if self.matrix.nbytes < REUSED_BYTES:
            self.matrix = torch.empty_like(self.matrix)


def _copy(values: list[Tensor], rows: Tensor) -> None:
    if rows.is_cpu and rows.shape[1] > BLOCK:

        def copy_block(own: slice) -> None:
            for row, source in zip(rows, values, strict=True):
                row[own].copy_(source[own])

        over_blocks(copy_block, rows.shape[1], BLOCK if values[0].is_cpu else rows.shape[1])
    elif values[0].device == rows.device:
        torch.stack(values, out=rows)
    else:
        rows.copy_(torch.stack(values) if len(values) > 1 else values[0])
