"""Multi-Krum, the median and the trimmed mean beside flwr and byzfl, and Bulyan on many updates."""

import argparse
import json
import subprocess
import sys
import time
from statistics import median

import numpy as np
import torch
from sides import CORES, PEERS, PLAIN_ENVIRONMENT, print_table
from threadpoolctl import threadpool_limits

import fedray

N, D, F = 50, 1_000_000, 10


def ours(rows, kind, f=F):
    """Over at least 2 s, through the public call with its checks."""
    began, calls = time.perf_counter(), 0
    while time.perf_counter() - began < 2:
        fedray.defend(rows, [{"kind": kind, "f": f}])
        calls += 1
    return 1000 * (time.perf_counter() - began) / calls


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--peer-python", default=sys.executable, help="one with flwr and byzfl")
    parser.add_argument("--threads", type=int, default=CORES, help="for every side")
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    threadpool_limits(options.threads, "blas")
    rows = torch.from_numpy(np.random.default_rng(0).standard_normal((N, D), dtype=np.float32))
    fedray.defend(rows, ["mean"])
    command = [options.peer_python, PEERS / "rules_side.py", *map(str, (N, D, F))]
    environment = PLAIN_ENVIRONMENT | {"OMP_NUM_THREADS": str(options.threads)}
    turns = []
    for _ in range(options.repeats):
        peers = json.loads(subprocess.check_output(command, env=environment))
        turns.append({kind: times | {"fedray": ours(rows, kind)} for kind, times in peers.items()})
    table = []
    for kind, sides in turns[0].items():
        *theirs, own = (median(turn[kind][side] for turn in turns) for side in sides)
        table.append([kind, *(f"{ms:,.0f}" for ms in (*theirs, own)), f"{min(theirs) / own:.1f}"])
    print_table(["Milliseconds", *sides, "x the best peer"], table)
    many = [[f"{n:,}", f"{ours(torch.randn(n, 5000), 'bulyan', n // 5):,.0f}"] for n in (100, 1000)]
    print_table(["Bulyan on updates of 5,000 values", "Milliseconds"], many)


if __name__ == "__main__":
    main()
