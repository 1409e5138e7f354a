"""Does `train.path: auto` pick the faster path? One actor's work on a round's jobs, in turns."""

import tempfile
import time
from functools import partial

from sides import in_turns, print_table
from workloads import WORKLOADS

from fedray import launch
from fedray.core.arithmetic import pin_arithmetic
from fedray.core.jobs import Job

MODELS = {
    "MLP, 10 thousand weights": ("small", "{hidden: [128]}", 50),
    "MLP, 0.3 million": ("small", "{hidden: [512, 512]}", 20),
    "MLP, 0.9 million": ("small", "{hidden: [900, 900]}", 10),
    "MLP, 4 million": ("small", "{hidden: [2000, 2000]}", 5),
    "A plugin's, with LayerNorm": ("plugin", "gated", 50),
    "CNN": ("cnn", "cnn", 5),
}


def timer(scenario, model, jobs, path):
    setup = launch.set_up_source(scenario, [f"model={model}", f"train.path={path}"])
    server = setup.scenario.exchange.server(setup)
    dispatched = [Job(0, client, client, 0, 1) for client in range(jobs)]
    work = partial(server.clients()("cpu").work, dispatched, {0: server.version})
    work()

    def measure():
        began, calls = time.perf_counter(), 0
        while time.perf_counter() - began < 0.5:
            calls += len(work())
        return {"ms": 1000 * (time.perf_counter() - began) / calls}

    return measure


def compare(name):
    workload, model, jobs = MODELS[name]
    with tempfile.TemporaryDirectory() as folder:
        scenario = WORKLOADS[workload].write(folder)
        sides = {path: timer(scenario, model, jobs, path) for path in ("stacked", "one_by_one")}
        chosen = launch.set_up_source(scenario, [f"model={model}"]).plan.trainers["clients"]
    times = [f"{figures['ms']:.2f}" for figures in in_turns(sides, repeats=3).values()]
    return [name, *times, chosen.partition(",")[0]]


if __name__ == "__main__":
    pin_arithmetic(threads=1)
    print_table(
        ["Milliseconds a job", "Stacked", "One by one", "`auto` picks"], map(compare, MODELS)
    )
