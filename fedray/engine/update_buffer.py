"""The open round's uploads as the rows of one matrix."""

import weakref

import numpy as np

from fedray.core.arrays import Array
from fedray.core.blocks import over_blocks

BLOCK = 2**19


class UpdateBuffer:
    """An upload is copied in as it arrives, so that its message can be freed at once.

    The memory serves the next round too, unless a stage has kept a view of it.
    """

    def __init__(self, rows: int, width: int) -> None:
        self.memory: Array = np.empty((rows, width), dtype=np.float32)
        self.matrix: Array | None = None
        self.lent: weakref.ref[Array] | None = None
        self.count = 0

    def put(self, upload: Array) -> Array:
        if self.matrix is None:
            if self.lent and self.lent() is not None:
                self.memory = np.empty_like(self.memory)
            self.matrix = self._lend()
        elif self.count == len(self.matrix):
            self.memory = np.concatenate([self.matrix, np.empty_like(self.matrix)])
            self.matrix = self._lend()
        row: Array = self.matrix[self.count]
        if len(row) <= BLOCK:
            row[:] = upload
        else:
            over_blocks(lambda own: np.copyto(row[own], upload[own]), len(row), BLOCK)
        self.count += 1
        return row

    @property
    def rows(self) -> Array:
        return (self.memory if self.matrix is None else self.matrix)[: self.count]

    def clear(self) -> None:
        self.matrix, self.count = None, 0

    def _lend(self) -> Array:
        # Through a buffer, so that every view keeps this very array alive.
        matrix = np.asarray(self.memory.data)
        self.lent = weakref.ref(matrix)
        return matrix
