"""Client updates a second, fedray beside pfl, in turns on the same machine.

fedray runs as users run it: the command, real actors, the run folder, checkpoints. Both sides
are timed from the end of round 1, and their accuracies compared after the same round.
"""

import argparse
import json
import os
import socket
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

import numpy as np
import pandas as pd
from workloads import RATE, TEST_ROWS, WORKLOADS

import fedray

# pfl's rounds, then fedray's: enough for over 5 s a side on two cores.
ROUNDS = {"small": (100, 600), "wide": (60, 120)}


def write_scenario(name, folder):
    workload = WORKLOADS[name]
    inputs, labels = workload.rows()
    table = pd.DataFrame(inputs).add_prefix("x")
    table = table.assign(label=labels, client=np.arange(len(table)) // workload.examples)
    table[:-TEST_ROWS].to_parquet(folder / "train.parquet")
    table[-TEST_ROWS:].to_parquet(folder / "test.parquet")
    scenario = {
        "rounds": ROUNDS[name][1],
        "data": {"path": "train.parquet", "test_path": "test.parquet"},
        "model": {"hidden": workload.widths[1:-1]},
        "clients": {"count": workload.clients},
        "train": {"lr": RATE, "batch_size": workload.batch},
        "evaluate": {"every": ROUNDS[name][0]},
    }
    scenario["data"]["ignore"] = ["client"]
    scenario["clients"]["partition"] = {"kind": "by", "column": "client"}
    scenario["protocol"] = {"kind": "sync", "per_round": workload.per_round}
    (folder / "scenario.yaml").write_text(json.dumps(scenario))
    return folder / "scenario.yaml"


def time_fedray(name, scenario, *changes):
    with tempfile.TemporaryDirectory() as out:
        command = [sys.executable, "-m", "fedray", "run", scenario, "--out", out]
        subprocess.run(
            [*command, *(f"--set={c}" for c in changes)], check=True, capture_output=True
        )
        run = fedray.load(out)
        rate = run.summary["updates_per_second"]
        accuracy = run.rounds.set_index("round")["accuracy"][ROUNDS[name][0]]
        return {"rate": rate, "seconds": run.summary["updates"] / rate, "accuracy": accuracy}


def time_pfl(name, python, workers):
    threads = str(len(os.sched_getaffinity(0)) // workers)
    environment = os.environ | {"OMP_NUM_THREADS": threads, "GLOO_SOCKET_IFNAME": "lo"}
    environments = [environment]
    if workers > 1:
        with socket.create_server(("127.0.0.1", 0)) as free:
            addresses = ",".join([f"127.0.0.1:{free.getsockname()[1]}"] * workers)
        environments = [
            environment | {"PFL_WORKER_ADDRESSES": addresses, "PFL_WORKER_RANK": str(rank)}
            for rank in range(workers)
        ]
    command = [python, Path(__file__).with_name("pfl_side.py"), name, str(ROUNDS[name][0])]
    processes = [subprocess.Popen(command, env=e, stdout=subprocess.PIPE) for e in environments]
    outputs = [process.communicate()[0] for process in processes]
    return json.loads(outputs[0].splitlines()[-1])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workload", choices=WORKLOADS, default="small")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--pfl-python", default=sys.executable, help="an interpreter with pfl")
    options = parser.parse_args()
    name, cores = options.workload, len(os.sched_getaffinity(0))

    with tempfile.TemporaryDirectory() as folder:
        scenario = write_scenario(name, Path(folder))
        sides = {
            f"pfl, {cores} processes": lambda: time_pfl(name, options.pfl_python, cores),
            "pfl, 1 process": lambda: time_pfl(name, options.pfl_python, 1),
            "fedray, sync": lambda: time_fedray(name, scenario),
        }
        if name == "small":
            fedbuff = "protocol={kind: fedbuff, concurrency: 200, buffer: 20}"
            robust = "defense=[clip, median]"
            sides["fedray, FedBuff"] = lambda: time_fedray(name, scenario, fedbuff, "rounds=1200")
            sides["fedray, clip + median"] = lambda: time_fedray(name, scenario, robust)
        turns = [{side: run() for side, run in sides.items()} for _ in range(options.repeats)]

    medians = {
        side: {key: median(turn[side][key] for turn in turns) for key in turns[0][side]}
        for side in sides
    }
    best_pfl = max(figures["rate"] for side, figures in medians.items() if side.startswith("pfl"))
    print(
        f"| Side | Updates a second | x pfl | Seconds timed | Accuracy, round {ROUNDS[name][0]} |"
    )
    print("|---|--:|--:|--:|--:|")
    for side, figures in medians.items():
        print(
            f"| {side} | {figures['rate']:,.0f} | {figures['rate'] / best_pfl:.1f} "
            f"| {figures['seconds']:.0f} | {figures['accuracy']:.1%} |"
        )


if __name__ == "__main__":
    main()
