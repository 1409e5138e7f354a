"""Do the shortcuts beside Ray's object store pay? Each may stay only while it gains a third."""

import sys
import tempfile
from functools import partial
from pathlib import Path

from sides import in_turns, print_table, run_fedray
from workloads import WORKLOADS

FEDBUFF = "protocol={kind: fedbuff, concurrency: 200, buffer: 20}"
CASES = {
    "`small`": ("small", ["rounds=300"]),
    "`small`, FedBuff": ("small", [FEDBUFF, "rounds=1200", "evaluate.every=350"]),
    "MLP of 0.3 million weights": ("small", ["model={hidden: [512, 512]}", "rounds=25"]),
    "`wide`": ("wide", ["rounds=25"]),
}
# A plugin's code runs in the server too, and so can turn a shortcut off there.
TURN_OFF = """
import sys
if shortcuts := sys.modules.get("fedray.actors.transport.shortcuts"):
    shortcuts.PIPE_BYTES *= {}
    shortcuts.SHARES_MEMORY = {}
"""
SIDES = {"Neither": (False, False), "Pipe": (True, False), "Shared memory": (False, True)}
SIDES |= {"Both": (True, True)}


def compare(name):
    workload, changes = CASES[name]
    with tempfile.TemporaryDirectory() as folder:
        scenario, sides = WORKLOADS[workload].write(folder), {}
        for index, (side, switches) in enumerate(SIDES.items()):
            (plugin := Path(folder, f"side{index}.py")).write_text(TURN_OFF.format(*switches))
            sides[side] = partial(run_fedray, scenario, f"plugins=[{plugin}]", *changes)
        rates = [figures["rate"] for figures in in_turns(sides, repeats=3).values()]
    return [name, f"{rates[0]:,.0f}", *(f"{rate / rates[0]:.2f}x" for rate in rates[1:])]


if __name__ == "__main__":
    print_table(["Updates a second", *SIDES], map(compare, sys.argv[1:] or CASES))
