"""Time from launch to the end of round 1 on `small`, and peak memory on `wide`, beside Flower."""

import argparse
import subprocess
import sys
import tempfile
import time
from functools import partial

from sides import in_turns, print_table, run_fedray, run_flower
from workloads import WORKLOADS


def command(*arguments, code=0):
    began = time.perf_counter()
    ended = subprocess.run([sys.executable, *arguments], capture_output=True)
    assert ended.returncode == code, ended.stderr
    return {"launch": time.perf_counter() - began}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--flower-python", default=sys.executable, help="one with flwr[simulation]")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as small, tempfile.TemporaryDirectory() as wide:
        flower, scenario = (
            partial(run_flower, options.flower_python),
            WORKLOADS["small"].write(small),
        )
        launches = {
            "Flower, to the end of round 1": partial(flower, small, 1),
            "fedray, to the end of round 1": partial(run_fedray, scenario, "rounds=1"),
            "fedray --help": partial(command, "-m", "fedray", "--help"),
            "fedray check quickstart": partial(command, "-m", "fedray", "check", "quickstart"),
            "a misspelt key": partial(
                command, "-m", "fedray", "run", "quickstart", "--set=sed=1", code=2
            ),
            "import torch, alone": partial(command, "-c", "import torch"),
        }
        times = in_turns(launches, options.repeats)
        print_table(["Command", "Seconds"], ([n, f"{t['launch']:.1f}"] for n, t in times.items()))
        memories = {
            "Flower": partial(flower, wide, 5, memory=True),
            "fedray": partial(run_fedray, WORKLOADS["wide"].write(wide), "rounds=10", memory=True),
        }
        peaks = in_turns(memories, repeats=1)
        print_table(["wide", "Peak GB"], ([n, f"{p['memory']:.2f}"] for n, p in peaks.items()))


if __name__ == "__main__":
    main()
