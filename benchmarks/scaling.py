"""How busy does one run keep many actors? It needs no GPU, and few cores.

Jobs sleep in CIFAR-10's proportions: 100 Dirichlet clients, 50,000 training and 10,000 test rows.
The busy share is all the sleep that the rounds call for, over actors x real time, after round 3.
A synchronous round also lasts as long as its longest job, which bounds that share.
The actors' own clocks also count their computing, over the whole run.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from sides import print_table

import fedray
from fedray.actors.cluster import connection
from fedray.actors.cluster.resources import Machine
from fedray.runs.files import TELEMETRY, read_lines

ROW_SECONDS, EPOCHS, TEST_ROWS, SKIPPED = 4e-4, 2, 10_000, 3
PROTOCOLS = {
    "sync": ({"kind": "sync", "per_round": 40}, 14),
    "fedbuff": ({"kind": "fedbuff", "concurrency": 64, "buffer": 10}, 44),
}


def scenario(actors, protocol, rounds, every):
    latency = {"kind": "lognormal", "median": 30, "sigma": 0.5}
    partition = {"kind": "dirichlet", "alpha": 0.5}
    return {
        "plugins": [Path(__file__).with_name("sleeping_plugin.py")],
        "rounds": rounds,
        "model": {"kind": "sleeper", "row_seconds": ROW_SECONDS},
        "protocol": protocol,
        "data": {"kind": "blobs", "test_fraction": 1 / 6},
        "clients": {"count": 100, "partition": partition, "latency": latency},
        "train": {"epochs": EPOCHS, "batch_size": 256},
        "evaluate": {"every": every},
        "resources": {"actors": actors},
    }


def measure(actors, name, every):
    protocol, rounds = PROTOCOLS[name]
    with tempfile.TemporaryDirectory() as folder:
        run = fedray.run(scenario(actors, protocol, rounds, every), folder)
        read = read_lines(run.path / TELEMETRY)
        marks = [m for m in read if SKIPPED <= m["round"] < rounds]
        first, last = marks[0], marks[-1]
        updates = run.updates[run.updates["round"].between(first["round"] + 1, last["round"])]
        rows = run.clients["examples"].to_numpy()[updates["client"]]
    jobs = updates.assign(seconds=ROW_SECONDS * EPOCHS * rows).groupby("round")["seconds"]
    work = jobs.sum() + (jobs.sum().index % every == 0) * ROW_SECONDS * TEST_ROWS / 3
    busy = work.sum() / actors / (last["time"] - first["time"])
    bound = work.sum() / max(work.sum(), np.maximum(jobs.sum(), actors * jobs.max()).sum())
    offered = actors * sum(sum(mark["seconds"].values()) for mark in read)
    own = sum(mark["busy_seconds"] for mark in read) / offered
    evaluation = "every round" if every == 1 else "none"
    shown = f"{bound:.0%}" if name == "sync" else ""
    return [name, evaluation, f"{busy:.0%}", shown, f"{own:.0%}", run.summary["model_sha256"][:12]]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--actors", type=int, default=16)
    parser.add_argument("--only", nargs="+", choices=PROTOCOLS, default=PROTOCOLS)
    options = parser.parse_args()
    connection.ensure_running(Machine(cores=options.actors, gpus=0))
    rows = (measure(options.actors, name, every) for name in options.only for every in (1, 1000))
    print_table(["Protocol", "Evaluation", "Busy", "Bound", "By the actors' clocks", "Model"], rows)
