"""Flower on its own Ray: `python -c "import flower_side as f; f.main()" FOLDER ROUNDS`.

Imported, so that its workers find these functions by name and keep their data between clients.
"""

import os
import sys
import time
from functools import cache

import torch
from common import Federation
from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import ServerApp
from flwr.serverapp.strategy import FedAvg
from flwr.simulation import run_simulation


@cache
def loaded():
    federation = Federation(os.environ["WORKLOAD_FOLDER"])
    return federation, federation.model()


def train(message, context):
    federation, model = loaded()
    model.load_state_dict(message.content["arrays"].to_torch_state_dict())
    optimizer = torch.optim.SGD(model.parameters(), lr=federation.rate)
    rows = federation.clients[int(context.node_config["partition-id"])]
    for inputs, labels in zip(*(part.split(federation.batch) for part in rows), strict=True):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(inputs), labels).backward()
        optimizer.step()
    counted = MetricRecord({"num-examples": len(rows[1])})
    content = RecordDict({"arrays": ArrayRecord(model.state_dict()), "metrics": counted})
    return Message(content, reply_to=message)


def main():
    from ray._private import node

    # As in fedray: this server would ask cloud metadata addresses where it runs.
    node.Node.start_api_server = lambda *_, **__: None
    os.environ["WORKLOAD_FOLDER"] = sys.argv[1]
    (federation, model), ends = loaded(), []
    client, server, count = ClientApp(), ServerApp(), len(federation.clients)
    client.train()(train)

    @server.main()
    def serve(grid, context):
        strategy = FedAvg(
            fraction_train=federation.per_round / count,
            fraction_evaluate=0.0,
            min_train_nodes=federation.per_round,
            min_available_nodes=count,
        )
        result = strategy.start(
            grid,
            ArrayRecord(model.state_dict()),
            num_rounds=int(sys.argv[2]),
            evaluate_fn=lambda round_, arrays: ends.append(time.time()),
        )
        model.load_state_dict(result.arrays.to_torch_state_dict())
        federation.conclude(ends[1:], model)

    ray = {"address": "local", "include_dashboard": False, "log_to_driver": False, "num_gpus": 0}
    ray |= {"num_cpus": len(os.sched_getaffinity(0)), "object_store_memory": 2**31}
    backend = {"client_resources": {"num_cpus": 1, "num_gpus": 0.0}, "init_args": ray}
    run_simulation(server, client, count, backend_config=backend)
