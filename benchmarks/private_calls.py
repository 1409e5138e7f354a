"""Do the private calls into torch pay? Each may stay only while it gains a fifth."""

import tempfile
from unittest.mock import patch

from paths import timer
from sides import in_turns, print_table
from workloads import WORKLOADS

from fedray.core.arithmetic import pin_arithmetic
from fedray.training import stacking, wide_layers

SOFTMAX = patch.object(stacking, "SOFTMAX_BACKWARD", None)
LINEAR = patch.object(wide_layers, "FEWEST_WEIGHTS", float("inf"))
CASES = {
    "Softmax backward: `small`, 10 jobs a call": (SOFTMAX, "small", "{hidden: [128]}", 10),
    "Softmax backward: `small`, 50 jobs a call": (SOFTMAX, "small", "{hidden: [128]}", 50),
    "oneDNN product: `wide`, one step a job": (LINEAR, "wide", "{hidden: [2048, 2048]}", 5),
    "oneDNN product: four steps a job": (LINEAR, "small", "{hidden: [2048, 2048]}", 5),
}


def compare(name):
    turned_off, workload, model, jobs = CASES[name]
    with tempfile.TemporaryDirectory() as folder:
        arguments = WORKLOADS[workload].write(folder), model, jobs, "auto"
        with turned_off:
            public = timer(*arguments)
        sides = {"public": turned_off(lambda: public()), "private": timer(*arguments)}
    without, with_it = (figures["ms"] for figures in in_turns(sides, repeats=7).values())
    return [name, f"{without:.2f}", f"{with_it:.2f}", f"{without / with_it:.2f}"]


if __name__ == "__main__":
    pin_arithmetic(threads=1)
    print_table(["Milliseconds a job", "Without", "With", "Ratio"], map(compare, CASES))
