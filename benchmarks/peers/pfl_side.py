"""One pfl worker: `python pfl_side.py FOLDER ROUNDS`. Rank 0 ends with a line of JSON."""

import os
import sys
import time

import numpy as np
import torch
from common import Federation
from pfl.aggregate.simulate import SimulatedBackend
from pfl.aggregate.weighting import WeightByDatapoints
from pfl.algorithm import FederatedAveraging, NNAlgorithmParams
from pfl.callback.base import TrainingProcessCallback
from pfl.data.dataset import Dataset
from pfl.data.federated_dataset import FederatedDataset
from pfl.hyperparam import NNEvalHyperParams, NNTrainHyperParams
from pfl.metrics import Metrics, Weighted
from pfl.model.pytorch import PyTorchModel


class Network(torch.nn.Sequential):
    def loss(self, inputs, labels):
        return torch.nn.functional.cross_entropy(self(inputs), labels.long())

    def metrics(self, inputs, labels):
        return {"examples": Weighted(len(labels), 1)}


class Stopwatch(TrainingProcessCallback):
    def __init__(self):
        self.round_ends = []

    def after_central_iteration(self, aggregate_metrics, model, *, central_iteration):
        self.round_ends.append(time.time())
        return False, Metrics()


def main(federation, rounds):
    network, clients, stopwatch = federation.model(Network), federation.clients, Stopwatch()

    def sampled():
        rng = np.random.default_rng(0)
        while True:
            yield from rng.choice(len(clients), federation.per_round, replace=False).tolist()

    users = FederatedDataset(lambda user: Dataset(clients[user], user_id=user), sampled().__next__)
    # Weighting costs pfl time, and clients of one size don't need it.
    weighting = [WeightByDatapoints()] if len({len(labels) for _, labels in clients}) > 1 else []
    FederatedAveraging().run(
        NNAlgorithmParams(
            central_num_iterations=rounds,
            evaluation_frequency=10**9,
            train_cohort_size=federation.per_round,
            val_cohort_size=0,
        ),
        SimulatedBackend(users, None, postprocessors=weighting),
        PyTorchModel(network, torch.optim.SGD, torch.optim.SGD(network.parameters(), lr=1.0)),
        NNTrainHyperParams(
            local_num_epochs=1,
            local_learning_rate=federation.rate,
            local_batch_size=federation.batch,
        ),
        NNEvalHyperParams(local_batch_size=None),
        callbacks=[stopwatch],
        send_metrics_to_platform=False,
    )
    if torch.distributed.is_initialized():
        torch.distributed.barrier()
        torch.distributed.destroy_process_group()
    if os.environ.get("PFL_WORKER_RANK", "0") == "0":
        federation.conclude(stopwatch.round_ends, network)


if __name__ == "__main__":
    main(Federation(sys.argv[1]), int(sys.argv[2]))
