"""Every feature as users call it, from Python and by command, beside a plain PyTorch loop.

Each case runs at a small scale and at ten times that, on the data under FEDRAY_DATA. The loop has
all cores, and does the same training and evaluation. It never attacks or defends, so it is faster
than any loop that did. Calls from Python find Ray running, as all but the first do.
"""

import argparse
import atexit
import json
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from multiprocessing import get_context
from pathlib import Path
from unittest.mock import patch

import feature_cases
import plain_loop
import torch
from sides import CORES, figures_of, in_turns, print_table, run_fedray

import fedray
from fedray import launch

SECTIONS = ("models", "exchanges", "defenses", "attacks", "commands")
FEWEST_ROUNDS = {1: 4, 10: 2}


def from_python(scenario, cohorts):
    """It also notes each round's clients, for the plain loop."""
    with tempfile.TemporaryDirectory() as out:
        began = time.time()
        figures = figures_of(run := fedray.run(scenario, out), began)
        cohorts[:] = run.updates.groupby("round")["client"].agg(list)
    return figures


@cache
def loop_process():
    """It has none of the settings that importing fedray makes."""
    with patch.dict(os.environ, MKL_CBWR="", THP_MEM_ALLOC_ENABLE="0"):
        process = ProcessPoolExecutor(1, get_context("spawn"))
        process.submit(int).result()
    atexit.register(process.shutdown)
    return process


def in_plain_loop(scenario, cohorts):
    return loop_process().submit(_time_plain_loop, scenario, cohorts).result()


def _time_plain_loop(scenario, cohorts):
    torch.set_num_threads(CORES)
    began, setup = time.time(), launch.set_up_source(scenario)
    loop = plain_loop.fedmd if setup.scenario.exchange.kind == "logits" else plain_loop.fedavg
    ends = [time.time() for _ in loop(setup, cohorts)]
    return {"rate": sum(map(len, cohorts[1:])) / (ends[-1] - ends[0]), "whole": ends[-1] - began}


def time_run(scenario, file, options):
    file.write_text(json.dumps(scenario))
    cohorts = []
    sides = {"Python": partial(from_python, file, cohorts)}
    sides["loop"] = partial(in_plain_loop, file, cohorts)
    if options.command:
        sides["command"] = partial(run_fedray, file)
    if options.before:
        sides["before"] = partial(run_fedray, file, checkout=options.before)
    found = in_turns(sides, options.repeats)
    rate = found["Python"]["rate"]
    ratios = [f"{rate / found[side]['rate']:.2f}" for side in ("loop", "before") if side in found]
    return [f"{rate:,.2f}", *ratios, *(f"{one['whole']:.1f}" for one in found.values())]


def time_runs(section, folder, options):
    others = ["the loop", *["the other checkout"] * bool(options.before)]
    sides = ["Seconds: Python", "loop", *["command"] * options.command, *others[1:]]
    cases = {scale: getattr(feature_cases, section)(scale) for scale in options.scales}
    rows = (
        [name, str(scale), *time_run(scenario, folder / "scenario.yaml", options)]
        for name in cases[options.scales[0]]
        if not options.only or name in options.only
        for scale in options.scales
        for scenario in [{"rounds": FEWEST_ROUNDS[scale]} | cases[scale][name]]
    )
    print_table(
        [section, "Scale", "Updates a second", *(f"x {one}" for one in others), *sides], rows
    )


def seconds(function, *arguments):
    began = time.time()
    function(*arguments)
    return time.time() - began


def by_command(*arguments):
    subprocess.run([sys.executable, *arguments], check=True, capture_output=True)


def time_commands(folder, scale):
    """For a sweep or a search, the loop runs as many updates as it computed."""
    for name, study in (("sweep", feature_cases.study), ("search", feature_cases.search)):
        file, out = folder / f"{name}.yaml", folder / f"{name}-{scale}"
        file.write_text(json.dumps(scenario := study(scale)))
        python = seconds(getattr(fedray, name), file, out)
        command = seconds(by_command, "-m", "fedray", name, file, "--out", f"{out}-command")
        plain, cohorts = scenario | {name: None}, []
        from_python(plain, cohorts)
        summaries = [json.loads(path.read_text()) for path in out.rglob("summary.json")]
        runs = sum(one["rounds"] - one["shared_rounds"] for one in summaries) / len(cohorts)
        loop = runs * sum(map(len, cohorts)) / in_plain_loop(plain, cohorts)["rate"]
        yield [name, str(scale), f"{python:.1f}", f"{command:.1f}", f"{loop:.1f}"]
    study, stored = folder / "sweep.yaml", folder / f"sweep-{scale}"
    load = "import fedray, sys; fedray.load(sys.argv[1]).results"
    for name, call, arguments in (
        (
            "check",
            partial(fedray.check, study, timed=False),
            ("-m", "fedray", "check", "--no-timed", study),
        ),
        ("report", partial(fedray.report, stored), ("-m", "fedray", "report", stored)),
        ("load", lambda: fedray.load(stored).results, ("-c", load, stored)),
    ):
        yield [
            name,
            str(scale),
            f"{seconds(call):.2f}",
            f"{seconds(by_command, *arguments):.1f}",
            "",
        ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sections", nargs="+", choices=SECTIONS, default=SECTIONS)
    parser.add_argument("--only", nargs="+", metavar="CASE", help="such as lenet or lora")
    parser.add_argument("--scales", nargs="+", type=int, choices=[1, 10], default=[1, 10])
    parser.add_argument("--repeats", type=int, default=1)
    parser.add_argument("--command", action=argparse.BooleanOptionalAction, default=True)
    parser.add_argument("--before", metavar="DIR", help="a checkout of another version to time")
    options = parser.parse_args()
    from_python({"data": "digits", "rounds": 2}, [])  # Starts Ray.
    with tempfile.TemporaryDirectory() as folder:
        for section in options.sections:
            if section == "commands":
                rows = (row for one in options.scales for row in time_commands(Path(folder), one))
                print_table([section, "Scale", "Seconds: Python", "command", "loop"], rows)
            else:
                time_runs(section, Path(folder), options)
            print()


if __name__ == "__main__":
    main()
