"""The synthetic workloads that both sides train on: labels from a random linear teacher."""

from dataclasses import dataclass

import numpy as np

TEST_ROWS = 2000
RATE = 0.05


@dataclass(frozen=True)
class Workload:
    widths: tuple[int, ...]
    clients: int
    examples: int
    batch: int
    per_round: int

    def rows(self) -> tuple[np.ndarray, np.ndarray]:
        """Each client's rows in turn, then the test rows."""
        rng = np.random.default_rng(0)
        count = self.clients * self.examples + TEST_ROWS
        inputs = rng.standard_normal((count, self.widths[0]), dtype=np.float32)
        teacher = rng.standard_normal((self.widths[0], self.widths[-1]), dtype=np.float32)
        return inputs, (inputs @ teacher).argmax(axis=1)


WORKLOADS = {
    "small": Workload((64, 128, 10), clients=1000, examples=64, batch=16, per_round=100),
    "wide": Workload((1024, 2048, 2048, 10), clients=100, examples=32, batch=32, per_round=10),
}
