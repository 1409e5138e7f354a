"""Does the private call into torch pay? It may stay only while it gains a fifth."""

import tempfile
from unittest.mock import patch

from paths import timer
from sides import in_turns, print_table
from workloads import WORKLOADS

from fedray.core.arithmetic import pin_arithmetic
from fedray.training import stacking

TURNED_OFF = patch.object(stacking, "SOFTMAX_BACKWARD", None)


def compare(jobs):
    with tempfile.TemporaryDirectory() as folder:
        arguments = WORKLOADS["small"].write(folder), "{hidden: [128]}", jobs, "auto"
        with TURNED_OFF:
            public = timer(*arguments)
        sides = {"public": TURNED_OFF(lambda: public()), "private": timer(*arguments)}
    without, with_it = (figures["ms"] for figures in in_turns(sides, repeats=7).values())
    return [f"{jobs} jobs a call", f"{without:.2f}", f"{with_it:.2f}", f"{without / with_it:.2f}"]


if __name__ == "__main__":
    pin_arithmetic(threads=1)
    print_table(["Milliseconds a job", "Without", "With", "Ratio"], map(compare, (10, 50)))
