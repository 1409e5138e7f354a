"""One pfl worker: `python pfl_side.py WORKLOAD ROUNDS`. Rank 0 ends with a line of JSON."""

import json
import os
import sys
import time
from itertools import pairwise

import numpy as np
import torch
from pfl.aggregate.simulate import SimulatedBackend
from pfl.algorithm import FederatedAveraging, NNAlgorithmParams
from pfl.callback.base import TrainingProcessCallback
from pfl.data.dataset import Dataset
from pfl.data.federated_dataset import FederatedDataset
from pfl.hyperparam import NNEvalHyperParams, NNTrainHyperParams
from pfl.metrics import Metrics, Weighted
from pfl.model.pytorch import PyTorchModel
from workloads import RATE, TEST_ROWS, WORKLOADS


class Network(torch.nn.Sequential):
    def loss(self, inputs, labels):
        return torch.nn.functional.cross_entropy(self(inputs), labels.long())

    def metrics(self, inputs, labels):
        return {"examples": Weighted(len(labels), 1)}


class Stopwatch(TrainingProcessCallback):
    def __init__(self):
        self.round_ends = []

    def after_central_iteration(self, aggregate_metrics, model, *, central_iteration):
        self.round_ends.append(time.perf_counter())
        return False, Metrics()


def main(workload, rounds):
    torch.manual_seed(0)
    layers = [torch.nn.Linear(*widths) for widths in pairwise(workload.widths)]
    network = Network(*[part for layer in layers for part in (layer, torch.nn.ReLU())][:-1])
    inputs, labels = map(torch.from_numpy, workload.rows())
    shares = list(
        zip(inputs.split(workload.examples), labels.split(workload.examples), strict=True)
    )

    def sampled():
        rng = np.random.default_rng(0)
        while True:
            yield from rng.choice(workload.clients, workload.per_round, replace=False).tolist()

    users = FederatedDataset(lambda user: Dataset(shares[user], user_id=user), sampled().__next__)
    stopwatch = Stopwatch()
    FederatedAveraging().run(
        NNAlgorithmParams(
            central_num_iterations=rounds,
            evaluation_frequency=10**9,
            train_cohort_size=workload.per_round,
            val_cohort_size=0,
        ),
        SimulatedBackend(users, None),
        PyTorchModel(network, torch.optim.SGD, torch.optim.SGD(network.parameters(), lr=1.0)),
        NNTrainHyperParams(
            local_num_epochs=1, local_learning_rate=RATE, local_batch_size=workload.batch
        ),
        NNEvalHyperParams(local_batch_size=None),
        callbacks=[stopwatch],
        send_metrics_to_platform=False,
    )
    if torch.distributed.is_initialized():
        torch.distributed.barrier()
        torch.distributed.destroy_process_group()
    if os.environ.get("PFL_WORKER_RANK", "0") == "0":
        right = network(inputs[-TEST_ROWS:]).argmax(dim=1) == labels[-TEST_ROWS:]
        seconds = stopwatch.round_ends[-1] - stopwatch.round_ends[0]
        rate = (rounds - 1) * workload.per_round / seconds
        print(
            json.dumps({"rate": rate, "seconds": seconds, "accuracy": right.float().mean().item()})
        )


if __name__ == "__main__":
    main(WORKLOADS[sys.argv[1]], int(sys.argv[2]))
