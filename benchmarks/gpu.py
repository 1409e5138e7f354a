"""Updates a second with 1, 2, 4 and 8 actors on one GPU, beside a plain loop on the same card.

It needs fashion-mnist and ubuntu-irc under FEDRAY_DATA, and as many cores as actors. With
`--device cpu` it runs the same without a GPU, to try the command.
"""

import argparse
import tempfile
import time

import numpy as np
import torch
from sides import CORES, print_table, run_fedray
from workloads import WORKLOADS

from fedray import launch

LSTM = ["sweep=null", "warm_start=null", "attackers=[]", "evaluate.every=1000"]


def plain_loop(setup, device, seconds):
    """FedAvg as one would write it, with each client's batches already on the card."""
    scenario, task, population = setup.scenario, setup.task, setup.population
    model, size = scenario.exchange.initial_model(setup).to(device), scenario.train.batch_size
    parameters, rng = list(model.parameters()), np.random.default_rng(0)
    optimizer = torch.optim.SGD(parameters, lr=scenario.train.rate)
    clients = [
        [
            task.batch(task.splits["train"], rows[i : i + size], device)
            for i in range(0, len(rows), size)
        ]
        for rows in map(population.rows_of, range(min(1000, len(population))))
    ]
    weights, began, updates = [one.detach().clone() for one in parameters], None, 0
    while began is None or time.perf_counter() - began < seconds:
        chosen = rng.choice(len(clients), scenario.protocol.per_round, replace=False)
        mean = [torch.zeros_like(one) for one in weights]
        for client in chosen:
            torch._foreach_copy_([one.data for one in parameters], weights)
            for inputs, labels in clients[client] * scenario.train.epochs:
                optimizer.zero_grad()
                task.loss(model(inputs), labels).mean().backward()
                optimizer.step()
            torch._foreach_add_(mean, [one.data for one in parameters], alpha=1 / len(chosen))
        weights = mean
        weights[0].sum().item()  # Waits for the card.
        updates, began = (
            (0, time.perf_counter()) if began is None else (updates + len(chosen), began)
        )
    return updates / (time.perf_counter() - began)


def compare(name, scenario, changes, options):
    setup = launch.set_up_source(scenario, changes)
    loop = plain_loop(setup, options.device, options.seconds)
    cells = [name, f"{loop:,.0f}"]
    for actors in options.actors:
        share = int(1e4 / actors) / 1e4 * (options.device == "cuda")
        resources = f"resources={{actors: {actors}, gpus_per_actor: {share}}}"
        short = [f"rounds={options.rounds}"] if options.rounds else []
        rate = run_fedray(scenario, *changes, resources, *short)["rate"]
        cells.append(f"{rate:,.0f} ({rate / loop:.1f}x)")
    return cells


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument(
        "--actors", type=int, nargs="+", default=[n for n in (1, 2, 4, 8) if n <= CORES]
    )
    parser.add_argument("--seconds", type=float, default=5, help="for the loop")
    parser.add_argument("--rounds", type=int, help="for fedray, in place of each workload's")
    options = parser.parse_args()
    if options.device == "cuda" and not torch.cuda.is_available():
        parser.error("torch sees no GPU.")
    with tempfile.TemporaryDirectory() as small, tempfile.TemporaryDirectory() as cnn:
        works = {
            "small": (WORKLOADS["small"].write(small), []),
            "cnn": (WORKLOADS["cnn"].write(cnn), []),
            "lstm": ("papers/weak-dp-lstm", [*LSTM, "rounds=40", "data.max_test_rows=20"]),
        }
        header = ["Updates a second", "Plain loop", *(f"{n} actor(s)" for n in options.actors)]
        print_table(header, (compare(name, *work, options) for name, work in works.items()))


if __name__ == "__main__":
    main()
