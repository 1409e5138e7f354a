"""The open round's uploads, with their values as the rows of one matrix."""

import numpy as np

from fedray.core.arrays import Array
from fedray.core.blocks import over_blocks
from fedray.core.jobs import Upload

BLOCK = 2**19
REUSED_BYTES = 2**25


class UpdateBuffer:
    """An upload is copied in as it arrives, so that the memory it came in can be freed at once."""

    def __init__(self, rows: int, width: int) -> None:
        self.matrix: Array = np.empty((rows, width), dtype=np.float32)
        self.uploads: list[Upload] = []

    @property
    def rows(self) -> Array:
        return self.matrix[: len(self.uploads)]

    def add(self, upload: Upload) -> None:
        if len(self.uploads) == len(self.matrix):
            self.matrix = np.concatenate([self.matrix, np.empty_like(self.matrix)])
            for earlier, row in zip(self.uploads, self.matrix, strict=False):
                earlier.values = row
        values, row = upload.values, self.matrix[len(self.uploads)]
        if len(row) <= BLOCK:
            row[:] = values
        else:
            over_blocks(lambda own: np.copyto(row[own], values[own]), len(row), BLOCK)
        upload.values = row
        self.uploads.append(upload)

    def clear(self) -> None:
        """A large matrix serves the next round too, as fresh pages are slow to fault in."""
        self.uploads = []
        if self.matrix.nbytes < REUSED_BYTES:
            self.matrix = np.empty_like(self.matrix)
