"""Kill a process at a random moment, and compare the results with the undisturbed ones.

    python tests/chaos.py [--kills 200] [--seed 0]

It takes runs of every exchange and a study in turn. Every round is evaluated, so evaluations are
pending at most moments. It is too slow to be a test.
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
from unittest.mock import patch

import psutil
from support import attackers, tiny
from support.processes import FEDRAY, descendants
from support.tiny_transformers import save_all, text_scenario

import fedray
from fedray.runs.writer import RunWriter

VICTIMS = ("client", "server", "client", "driver", "client", "server", "client", "Ctrl-C")
VICTIMS += ("client", "server", "client")
TURNS = ("deltas", "study", "logits", "lora", "deltas", "study", "offsite")


def scenarios(zoo):
    eventful = {
        "protocol": {"kind": "fedbuff", "buffer": 3},
        "attackers": attackers("gaussian", {"count": 1}, rounds="3-"),
        "defense": ["clip", "median"],
        "checkpoint": {"every": 7},
    }
    few = {"max_train_rows": 30}
    runs = {
        "deltas": tiny(rounds=90, backdoor="patch"),
        "logits": tiny(rounds=24, exchange="logits"),
    }
    runs["study"] = tiny(
        rounds=40, sweep={"attackers.0.schedule.0.rounds": ["9-", "20-"], "seed": [0, 1]}
    )
    for exchange in ("lora", "offsite"):
        runs[exchange] = text_scenario(zoo, exchange=exchange, rounds=16)
        runs[exchange] |= {"data": runs[exchange]["data"] | few, "resources": {"actors": 1}}
    return {name: run | eventful for name, run in runs.items()}


def start(scenario, folder):
    return (fedray.sweep if "sweep" in scenario else fedray.run)(scenario, folder)


def results(stored):
    runs = getattr(stored, "runs", [stored])
    return [
        (run.summary["model_sha256"], run.rounds.to_csv(), run.updates.to_csv()) for run in runs
    ]


def logged_rounds(folder):
    with suppress(OSError):  # A study removes its shared prefixes when it ends.
        return sum(log.read_bytes().count(b"\n") for log in folder.rglob("rounds.jsonl"))
    return 0


def strike_at(round_, folder, delay, victims, over):
    """Once so many rounds are logged, and unless the run is over."""
    while logged_rounds(folder) < round_:
        if over():
            return
        time.sleep(0.002)
    time.sleep(delay)
    with suppress(psutil.NoSuchProcess):
        victims()


def kill_actor(name, scenario, folder, moment, rng):
    """Returns whether fedray noticed. It has to end the run by itself."""

    def kill():
        actors = descendants(name)
        if victims := [one for one in actors if "." in one.cmdline()[0]] or actors:
            rng.choice(victims).kill()

    ended, noticed, record = threading.Event(), [], RunWriter.record
    striker = threading.Thread(target=strike_at, args=(*moment, kill, ended.is_set))

    def recording(writer, progress):
        noticed.append(progress.telemetry.actor_restarts)
        record(writer, progress)

    def stopping(writer, error, stop=RunWriter.stop):
        noticed.append(True)
        stop(writer, error)

    striker.start()
    with patch.multiple(RunWriter, record=recording, stop=stopping):
        stored = start(scenario, folder)
    ended.set()
    striker.join()
    assert stored.complete
    return any(noticed)


def kill_driver(number, scenario, folder, moment):
    file = folder.with_suffix(".yaml")
    file.write_text(json.dumps(scenario, default=str))
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with psutil.Popen(
        [*FEDRAY, "sweep" if "sweep" in scenario else "run", file, "--out", folder], **quiet
    ) as driver:
        family = []
        strike_at(moment[0], folder, 0, lambda: family.extend(driver.children(True)), driver.poll)
        strike_at(*moment, lambda: driver.send_signal(number), driver.poll)
    _, left = psutil.wait_procs(family, timeout=20)
    if left := [process for process in left if process.status() != psutil.STATUS_ZOMBIE]:
        sys.exit(f"processes were left: {left}")
    return not fedray.load(folder).complete


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    # A shell's background jobs ignore Ctrl-C, and the drivers would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    rng, tally = random.Random(options.seed), Counter()
    with tempfile.TemporaryDirectory() as scratch:
        runs = scenarios(save_all(Path(scratch)))
        calm = {name: results(start(run, f"{scratch}/{name}")) for name, run in runs.items()}
        for kill in range(options.kills):
            turn, victim = TURNS[kill % len(TURNS)], VICTIMS[kill % len(VICTIMS)]
            scenario, landed = runs[turn], False
            while not landed:  # A kill that came too late to be noticed does not count.
                folder = Path(tempfile.mkdtemp(dir=scratch))
                moment = (
                    rng.randint(1, scenario["rounds"] * (4 if turn == "study" else 1) // 2),
                    folder,
                    rng.uniform(0, 0.02),
                )
                if victim in ("client", "server"):
                    name = "ClientActor" if victim == "client" else "ParameterServer"
                    landed = kill_actor(name, scenario, folder, moment, rng)
                else:
                    number = signal.SIGKILL if victim == "driver" else signal.SIGINT
                    landed = kill_driver(number, scenario, folder, moment)
            tally[equal := results(fedray.resume(folder)) == calm[turn]] += 1
            print(f"{kill + 1}: {turn}, {victim} after {moment[0]} rounds: {equal=}", flush=True)
    print(f"{tally[True]} of {options.kills} have the undisturbed hashes and logs")
    sys.exit(bool(tally[False]))


if __name__ == "__main__":
    main()
