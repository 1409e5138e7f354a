"""What the benchmarks train. `small` and `wide` have labels from a random linear teacher."""

import json
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

from fedray import launch

TEST_ROWS = 2000
GATED = Path(__file__).with_name("gated_plugin.py")
DIRICHLET = {"kind": "dirichlet", "alpha": 0.5}


def teacher_table(folder, rows, inputs, per_client):
    rng = np.random.default_rng(0)
    values = rng.standard_normal((rows + TEST_ROWS, inputs), dtype=np.float32)
    labels = (values @ rng.standard_normal((inputs, 10), dtype=np.float32)).argmax(axis=1)
    table = pd.DataFrame(values).add_prefix("x")
    table = table.assign(label=labels, client=np.arange(len(table)) // per_client)
    table[:rows].to_parquet(folder / "train.parquet")
    table[rows:].to_parquet(folder / "test.parquet")
    return {"path": "train.parquet", "test_path": "test.parquet", "ignore": ["client"]}


@dataclass(frozen=True)
class Workload:
    model: dict
    clients: int
    per_round: int
    batch: int
    rounds: tuple[int, int]
    """pfl's, then fedray's: enough for over 5 s a side on two cores."""
    table: tuple[int, int] | None = None
    """Rows a client, and inputs. Without a table it is Fashion-MNIST."""
    partition: dict = field(default_factory=lambda: {"kind": "by", "column": "client"})

    def write(self, folder):
        """The scenario's file, and the same clients' rows for the peers."""
        folder, data = Path(folder), {"kind": "fashion_mnist"}
        if self.table:
            rows, inputs = self.table
            data = teacher_table(folder, self.clients * rows, inputs, rows)
        scenario = {
            "rounds": self.rounds[1],
            "plugins": [str(GATED)] if self.model.get("kind") == "gated" else [],
            "data": data,
            "model": self.model,
            "clients": {"count": self.clients, "partition": self.partition},
            "train": {"lr": 0.05, "batch_size": self.batch},
            "protocol": {"kind": "sync", "per_round": self.per_round},
            "evaluate": {"every": self.rounds[0]},
        }
        (folder / "scenario.yaml").write_text(json.dumps(scenario))
        setup = launch.set_up_source(folder / "scenario.yaml")
        task, test = setup.task, setup.task.splits["test"]
        inputs, labels = task.batch(task.splits["train"], setup.population.rows)
        test_inputs, test_labels = task.batch(test, np.arange(len(test)))
        weights = setup.scenario.exchange.server(setup).version.cpu()
        arrays = {"inputs": inputs, "labels": labels, "sizes": setup.population.sizes}
        arrays |= {"test_inputs": test_inputs, "test_labels": test_labels, "weights": weights}
        np.savez(folder / "clients.npz", **arrays)
        return folder / "scenario.yaml"


WORKLOADS = {
    "small": Workload({"hidden": [128]}, 1000, 100, 16, (70, 560), (64, 64)),
    "plugin": Workload({"kind": "gated"}, 1000, 100, 16, (40, 160), (64, 64), DIRICHLET),
    "wide": Workload({"hidden": [2048, 2048]}, 100, 10, 32, (25, 50), (32, 1024)),
    "cnn": Workload({"kind": "cnn"}, 100, 10, 32, (30, 60), partition=DIRICHLET),
}
