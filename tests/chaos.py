"""Kill a process at a random moment of a run, and compare its model with the undisturbed one's.

    python tests/chaos.py [--kills 50] [--seed 0]

It takes every exchange in turn. It is too slow to be a test.
"""

import argparse
import json
import random
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil
from support import attackers, tiny
from support.processes import FEDRAY, descendants
from support.tiny_transformers import save_all, text_scenario

import fedray

VICTIMS = ("client", "server", "client", "driver", "client", "client", "Ctrl-C")


def scenarios(zoo):
    eventful = {
        "protocol": {"kind": "fedbuff", "buffer": 3},
        "attackers": attackers("gaussian", {"count": 1}, rounds="3-"),
        "defense": ["clip", "median"],
        "evaluate": {"every": 10},
        "checkpoint": {"every": 3},
    }
    few = {"max_train_rows": 30}
    runs = {"deltas": tiny(rounds=90), "logits": tiny(rounds=30, exchange="logits")}
    for exchange in ("lora", "offsite"):
        runs[exchange] = text_scenario(zoo, exchange=exchange, rounds=12)
        runs[exchange] |= {"data": runs[exchange]["data"] | few, "resources": {"actors": 1}}
    return {name: run | eventful for name, run in runs.items()}


def strike_at(round_, folder, delay, victims, over):
    """Returns whether it struck while the run was under way."""
    log = folder / "rounds.jsonl"
    while not (log.exists() and log.read_bytes().count(b"\n") >= round_):
        if over():
            return False
        time.sleep(0.002)
    time.sleep(delay)
    with suppress(psutil.NoSuchProcess):
        victims()
    return True


def kill_actor(name, scenario, folder, moment, rng):
    def kill():
        working = [
            one for one in descendants(name) if name != "ClientActor" or "." in one.cmdline()[0]
        ]
        rng.choice(working or descendants(name)).kill()

    ended = threading.Event()
    striker = threading.Thread(target=strike_at, args=(*moment, kill, ended.is_set))
    striker.start()
    with suppress(fedray.RunError):
        fedray.run(scenario, folder)
    ended.set()
    striker.join()
    restarts = (json.loads(line) for line in (folder / "telemetry.jsonl").read_text().splitlines())
    return not fedray.load(folder).complete or any(line["actor_restarts"] for line in restarts)


def kill_driver(number, scenario, folder, moment):
    file = folder.with_suffix(".yaml")
    file.write_text(json.dumps(scenario, default=str))
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with psutil.Popen([*FEDRAY, "run", file, "--out", folder], **quiet) as driver:
        family = []
        strike_at(moment[0], folder, 0, lambda: family.extend(driver.children(True)), driver.poll)
        strike_at(*moment, lambda: driver.send_signal(number), driver.poll)
    _, left = psutil.wait_procs(family, timeout=20)
    if left := [process for process in left if process.status() != psutil.STATUS_ZOMBIE]:
        sys.exit(f"processes were left: {left}")
    return not fedray.load(folder).complete


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    # A shell's background jobs ignore Ctrl-C, and the drivers would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    rng, tally = random.Random(options.seed), Counter()
    with tempfile.TemporaryDirectory() as scratch:
        runs = scenarios(save_all(Path(scratch)))
        calm = {name: fedray.run(run, f"{scratch}/{name}") for name, run in runs.items()}
        for kill in range(options.kills):
            exchange, victim = list(runs)[kill % len(runs)], VICTIMS[kill % len(VICTIMS)]
            scenario, landed = runs[exchange], False
            while not landed:  # A kill that came too late to be noticed does not count.
                folder = Path(tempfile.mkdtemp(dir=scratch))
                moment = rng.randint(1, scenario["rounds"] // 2), folder, rng.uniform(0, 0.02)
                if victim in ("client", "server"):
                    name = "ClientActor" if victim == "client" else "ParameterServer"
                    landed = kill_actor(name, scenario, folder, moment, rng)
                else:
                    number = signal.SIGKILL if victim == "driver" else signal.SIGINT
                    landed = kill_driver(number, scenario, folder, moment)
            run = fedray.resume(folder)
            equal = run.summary["model_sha256"] == calm[exchange].summary["model_sha256"]
            tally[equal and run.updates.equals(calm[exchange].updates)] += 1
            print(f"{kill + 1}: {exchange}, {victim} after round {moment[0]}: {equal=}", flush=True)
    print(f"{tally[True]} of {options.kills} have the undisturbed run's hash and log")
    sys.exit(bool(tally[False]))


if __name__ == "__main__":
    main()
