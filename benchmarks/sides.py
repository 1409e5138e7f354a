"""Running each simulator as a command, and taking turns."""

import json
import os
import secrets
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from statistics import median

import psutil

import fedray
from fedray.actors.cluster.connection import LOOPBACK, QUIET
from fedray.runs.files import TELEMETRY, read_lines

PEERS = Path(__file__).with_name("peers")
CORES = len(os.sched_getaffinity(0))
SET_BY_FEDRAY = ("MKL_CBWR", "THP_MEM_ALLOC_ENABLE")
PLAIN_ENVIRONMENT = {key: value for key, value in os.environ.items() if key not in SET_BY_FEDRAY}


def watch_memory(process, every=0.25):
    """Until it ends: the time, and the GB of its process tree with shared pages counted once."""
    samples = []
    while process.poll() is None:
        total = 0
        for one in (root := psutil.Process(process.pid), *root.children(recursive=True)):
            with suppress(psutil.Error):
                total += one.memory_full_info().pss
        samples.append((time.time(), total / 1e9))
        time.sleep(every)
    return samples


def _ended(process, memory):
    samples = watch_memory(process) if memory else []
    if process.wait():
        sys.exit(f"{process.args} failed")
    return {"memory": max(gb for _, gb in samples), "samples": samples} if memory else {}


def run_fedray(scenario, *changes, memory=False, checkout=None):
    """By command. `checkout` is a folder with another version of fedray to run."""
    with tempfile.TemporaryDirectory() as out:
        command = [sys.executable, "-m", "fedray", "run", scenario, "--out", out]
        quiet, began = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}, time.time()
        if checkout:
            quiet |= {"cwd": checkout, "env": PLAIN_ENVIRONMENT | {"PYTHONPATH": checkout}}
        process = subprocess.Popen([*command, *(f"--set={one}" for one in changes)], **quiet)
        figures, run = _ended(process, memory), fedray.load(out)
        return figures | figures_of(run, began)


def figures_of(run, began):
    """The rate and its seconds are those after round 1."""
    whole, telemetry = time.time() - began, read_lines(run.path / TELEMETRY)
    seconds = telemetry[-1]["time"] - telemetry[0]["time"]
    return {
        "rate": float(run.rounds["updates"].iloc[1:].sum() / seconds) if seconds else None,
        "seconds": seconds,
        "accuracy": run.rounds.get("accuracy", run.rounds["loss"]).dropna().iloc[0],
        "launch": telemetry[0]["time"] - began,
        "whole": whole,
        "telemetry": telemetry,
    }


def _run_peer(commands, memory):
    with tempfile.TemporaryFile("w+") as log:
        began, quiet = time.time(), {"stdout": log, "stderr": subprocess.DEVNULL, "cwd": PEERS}
        processes = [subprocess.Popen(command, env=env, **quiet) for command, env in commands]
        figures = [_ended(process, memory) for process in processes][0]  # noqa: RUF015
        log.seek(0)
        figures |= json.loads([line for line in log if line.startswith('{"rate"')][-1])
    return figures | {"launch": figures["first_round_at"] - began}


def run_pfl(python, folder, rounds, workers):
    common = PLAIN_ENVIRONMENT | {
        "OMP_NUM_THREADS": str(CORES // workers),
        "GLOO_SOCKET_IFNAME": "lo",
    }
    environments = [common]
    if workers > 1:
        with socket.create_server(("127.0.0.1", 0)) as free:
            addresses = ",".join([f"127.0.0.1:{free.getsockname()[1]}"] * workers)
        environments = [
            common | {"PFL_WORKER_ADDRESSES": addresses, "PFL_WORKER_RANK": str(rank)}
            for rank in range(workers)
        ]
    command = [os.path.abspath(python), "pfl_side.py", folder, str(rounds)]
    return _run_peer([(command, environment) for environment in environments], memory=False)


def run_flower(python, folder, rounds, memory=False):
    """With no telemetry, and its Ray kept as private as fedray's."""
    with tempfile.TemporaryDirectory(prefix="fl", ignore_cleanup_errors=True) as home:
        Path(home, "ray_bootstrap_config.yaml").write_text("{}\n")
        environment = PLAIN_ENVIRONMENT | QUIET | LOOPBACK | {"OMP_NUM_THREADS": "1"}
        environment |= dict.fromkeys(("HOME", "FLWR_HOME", "RAY_TMPDIR"), home)
        environment |= {"FLWR_TELEMETRY_ENABLED": "0", "FLWR_DISABLE_UPDATE_CHECK": "1"}
        environment |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
        start = "import flower_side; flower_side.main()"
        command = [os.path.abspath(python), "-c", start, folder, str(rounds)]
        return _run_peer([(command, environment | {"PYTHONPATH": str(PEERS)})], memory)


def in_turns(sides, repeats):
    """Each side's median of every figure."""
    turns = [{name: run() for name, run in sides.items()} for _ in range(repeats)]
    return {
        name: {
            key: median(turn[name][key] for turn in turns) if isinstance(last, float) else last
            for key, last in turns[-1][name].items()
        }
        for name in sides
    }


def print_table(header, rows):
    print("| " + " | ".join(header) + " |\n|---" + "|--:" * (len(header) - 1) + "|")
    for row in rows:
        print("| " + " | ".join(row) + " |", flush=True)
