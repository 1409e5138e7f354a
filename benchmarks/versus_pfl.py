"""Client updates a second, fedray beside pfl, in turns on the same machine.

fedray runs as users run it: the command, real actors, the run folder, checkpoints. Both sides
are timed from the end of round 1, and their accuracies compared after the same round.
"""

import argparse
import sys
import tempfile
from collections import Counter
from functools import partial

from sides import CORES, in_turns, print_table, run_fedray, run_pfl
from workloads import WORKLOADS

FEDBUFF = "protocol={kind: fedbuff, concurrency: 200, buffer: 20}"


def phases(telemetry):
    seconds = sum((Counter(line["seconds"]) for line in telemetry[1:]), Counter())
    return ", ".join(f"{name} {own / seconds.total():.0%}" for name, own in seconds.most_common(3))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workload", choices=WORKLOADS, default="small")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--pfl-python", default=sys.executable, help="an interpreter with pfl")
    options = parser.parse_args()
    workload = WORKLOADS[options.workload]

    with tempfile.TemporaryDirectory() as folder:
        pfl = partial(run_pfl, options.pfl_python, folder, workload.rounds[0])
        ours = partial(run_fedray, workload.write(folder))
        sides = {f"pfl, {CORES} processes": partial(pfl, CORES), "pfl, 1 process": partial(pfl, 1)}
        sides["fedray"] = ours
        if options.workload == "small":
            # Evaluated after as many updates as the others.
            sides["fedray, FedBuff"] = partial(ours, FEDBUFF, "rounds=1400", "evaluate.every=350")
            sides["fedray, clip + median"] = partial(ours, "defense=[clip, median]", "rounds=420")
        medians = in_turns(sides, options.repeats)

    best = max(figures["rate"] for side, figures in medians.items() if side.startswith("pfl"))
    print_table(
        ["Side", "Updates a second", "x pfl", "Seconds timed", "Accuracy", "The server's time"],
        (
            [
                side,
                f"{one['rate']:,.0f}",
                f"{one['rate'] / best:.2f}",
                f"{one['seconds']:.0f}",
                f"{one['accuracy']:.1%}",
                phases(one.get("telemetry", [])),
            ]
            for side, one in medians.items()
        ),
    )


if __name__ == "__main__":
    main()
