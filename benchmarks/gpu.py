"""Updates a second on one card, in one process and with actors that share it, beside a plain loop.

All data is generated. With `--device cpu` it runs the same, much smaller, to try the command.
"""

import argparse
import json
import tempfile
import time
from math import ceil
from pathlib import Path

import numpy as np
import plain_loop
import torch
from sides import CORES, print_table
from workloads import DIRICHLET, teacher_table

import fedray
from fedray import launch
from fedray.core.arithmetic import device_name, pin_arithmetic
from fedray.runs.files import TELEMETRY, read_lines


def write_chat(path, authors):
    """Words drawn by Zipf's law, so that the vocabulary fills as it does on real text."""
    words = np.random.default_rng(0).zipf(1.1, size=(20 * authors, 50)) % 60_000
    lines = (
        json.dumps({"author": f"a{index % authors}", "body": " ".join(f"w{w}" for w in message)})
        for index, message in enumerate(words)
    )
    path.write_text("\n".join(lines))
    return path


def workloads(folder, full):
    """The scenarios by name. Unless `full`, the large ones are cut down to suit a CPU."""
    table = teacher_table(folder, 64_000, 64, 64)
    table |= {key: folder / table[key] for key in ("path", "test_path")}
    images = {"plugins": [Path(__file__).with_name("generated_plugin.py")]}
    images |= {"clients": {"count": 100, "partition": DIRICHLET}}
    cifar = {"kind": "random_images", "channels": 3, "side": 32, "rows": 20_000 if full else 1000}
    chat = write_chat(folder / "chat.jsonl", 1000 if full else 40)
    return {
        "`small`": {
            "data": table,
            "model": {"hidden": [128]},
            "clients": {"count": 1000, "partition": {"kind": "by", "column": "client"}},
            "train": {"batch_size": 16},
            "protocol": {"per_round": 100},
        },
        "CNN": images | {"data": "random_images", "model": "cnn"},
        "ResNet-18": images
        | {"data": cifar | {"max_test_rows": 100}}
        | {"model": {"kind": "resnet18", "width": 64 if full else 8}},
        "LSTM": {
            "data": {"kind": "authored_text", "path": chat, "max_test_rows": 20},
            "model": {"kind": "lstm", "vocabulary": 50_000 if full else 1000},
            "train": {"batch_size": 20, "epochs": 2},
        },
    }


def loop_rate(setup, device, seconds):
    """Updates a second of plain FedAvg after its first round, without evaluation."""
    rng, per_round = np.random.default_rng(0), setup.scenario.protocol.per_round
    cohorts = [rng.choice(len(setup.population), per_round, replace=False) for _ in range(10_000)]
    ends = []
    for _ in plain_loop.fedavg(setup, cohorts, device):
        ends.append(time.perf_counter())
        if ends[-1] - ends[0] > seconds:
            break
    return (len(ends) - 1) * per_round / (ends[-1] - ends[0])


def rate_of(scenario, rounds, resources, in_process):
    """Updates a second after round 1, and the model's hash."""
    scenario = scenario | {"rounds": rounds, "evaluate": {"every": rounds}, "resources": resources}
    with tempfile.TemporaryDirectory() as out:
        run = fedray.run(scenario | {"checkpoint": {"seconds": 3600}}, out, in_process=in_process)
        first, *_, last = read_lines(run.path / TELEMETRY)
        updates = (run.updates["round"] > first["round"]).sum()
    return updates / (last["time"] - first["time"]), run.summary["model_sha256"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument(
        "--actors", type=int, nargs="+", default=[n for n in (1, 2, 4, 8) if n <= CORES]
    )
    parser.add_argument("--seconds", type=float, default=4, help="about, for each figure")
    options = parser.parse_args()
    device = options.device
    if device == "cuda" and not torch.cuda.is_available():
        parser.error("torch sees no GPU.")
    pin_arithmetic(threads=1)
    print(f"{device_name(device)}, torch {torch.__version__}, {CORES} cores\n")
    with tempfile.TemporaryDirectory() as folder:
        works, loops, rounds, found = workloads(Path(folder), device == "cuda"), {}, {}, {}
        for name, scenario in works.items():
            setup = launch.set_up_source(
                scenario, [f"resources.device={device}", "evaluate.every=1e6"]
            )
            loops[name] = loop_rate(setup, device, options.seconds)
            trial, _ = rate_of(scenario, 4, {"device": device}, in_process=True)
            rounds[name] = 1 + ceil(options.seconds * trial / setup.scenario.protocol.per_round)
            found[name] = [rate_of(scenario, rounds[name], {"device": device}, in_process=True)]
        # By number of actors first, so that they stay warm from one workload to the next.
        for actors in options.actors:
            for name, scenario in works.items():
                resources = {"device": device, "actors": actors}
                found[name].append(rate_of(scenario, rounds[name], resources, in_process=False))
    header = ["Updates a second", "Plain loop", "In one process"]
    rows = []
    for name, loop in loops.items():
        rates = (f"{rate:,.0f} ({rate / loop:.1f}x)" for rate, _ in found[name])
        same = len({digest for _, digest in found[name]}) == 1
        rows.append([name, f"{loop:,.0f}", *rates, "yes" if same else "NO"])
    print_table([*header, *(f"{n} actor(s)" for n in options.actors), "Same bits"], rows)


if __name__ == "__main__":
    main()
