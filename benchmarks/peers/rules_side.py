"""The peers' robust rules: `python rules_side.py N D F`. Prints milliseconds."""

import json
import sys
import time
from importlib import import_module
from importlib.util import find_spec, module_from_spec

import numpy as np
import torch
from flwr.server.strategy import aggregate as flower

# Without its __init__, which needs torchvision.
sys.modules["byzfl"] = module_from_spec(find_spec("byzfl"))
byzfl = import_module("byzfl.aggregators.aggregators")


def milliseconds(rule, *arguments):
    began = time.perf_counter()
    rule(*arguments)
    return 1000 * (time.perf_counter() - began)


if __name__ == "__main__":
    n, d, f = map(int, sys.argv[1:])
    rows = np.random.default_rng(0).standard_normal((n, d), dtype=np.float32)
    results = [([row], 1) for row in rows]
    rules = {
        "multi_krum": (byzfl.MultiKrum(f), lambda: flower.aggregate_krum(results, f, n - f)),
        "median": (byzfl.Median(), lambda: flower.aggregate_median(results)),
        "trimmed_mean": (byzfl.TrMean(f), lambda: flower.aggregate_trimmed_avg(results, f / n)),
    }
    times = {
        name: {
            "flwr": milliseconds(flowers),
            "byzfl, NumPy": milliseconds(theirs, rows),
            "byzfl, torch": milliseconds(theirs, torch.from_numpy(rows)),
        }
        for name, (theirs, flowers) in rules.items()
    }
    print(json.dumps(times))
