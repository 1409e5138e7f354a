"""Multi-Krum, the median and the trimmed mean on 50 x 1,000,000 values, beside flwr and byzfl."""

import argparse
import json
import subprocess
import sys
import time
from statistics import median

import numpy as np
import torch
from sides import PEERS, PLAIN_ENVIRONMENT, print_table

import fedray
from fedray.core.arithmetic import pin_arithmetic

N, D, F = 50, 1_000_000, 10


def ours(rows, kind):
    """Over at least 2 s, through the public call with its checks."""
    began, calls = time.perf_counter(), 0
    while time.perf_counter() - began < 2:
        fedray.defend(rows, [{"kind": kind, "f": F}])
        calls += 1
    return 1000 * (time.perf_counter() - began) / calls


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--peer-python", default=sys.executable, help="one with flwr and byzfl")
    options = parser.parse_args()
    pin_arithmetic(threads=1)
    rows = torch.from_numpy(np.random.default_rng(0).standard_normal((N, D), dtype=np.float32))
    fedray.defend(rows, ["mean"])
    command = [options.peer_python, PEERS / "rules_side.py", *map(str, (N, D, F))]
    single = PLAIN_ENVIRONMENT | {"OMP_NUM_THREADS": "1"}
    turns = []
    for _ in range(options.repeats):
        peers = json.loads(subprocess.check_output(command, env=single))
        turns.append({kind: times | {"fedray": ours(rows, kind)} for kind, times in peers.items()})
    table = []
    for kind, sides in turns[0].items():
        *theirs, own = (median(turn[kind][side] for turn in turns) for side in sides)
        table.append([kind, *(f"{ms:,.0f}" for ms in (*theirs, own)), f"{min(theirs) / own:.1f}"])
    print_table(["Milliseconds", *sides, "x the best peer"], table)


if __name__ == "__main__":
    main()
