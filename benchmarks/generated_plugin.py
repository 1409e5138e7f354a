"""Random images in the shape of a standard set, so that a benchmark needs no download."""

import numpy as np

from fedray.extend import Data, task_from_arrays


class RandomImages(Data):
    """Noise around a pattern for each of ten classes."""

    kind: str = "random_images"
    rows: int = 14_000
    channels: int = 1
    side: int = 28

    def load(self, owner_column):
        rng, labels = np.random.default_rng(0), np.arange(self.rows) % 10
        shape = self.channels, self.side, self.side
        patterns = rng.integers(64, size=(10, *shape), dtype=np.uint8)
        images = patterns[labels] + rng.integers(192, size=(self.rows, *shape), dtype=np.uint8)
        return task_from_arrays(self, images, labels)
