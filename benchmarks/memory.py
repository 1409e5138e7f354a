"""Peak memory of authored text at ten times its size, and of Multi-Krum over ten GPT-2 updates.

Each is measured in a process of its own. It needs ubuntu-irc under FEDRAY_DATA, and 8 GB.
"""

import gzip
import json
import os
import tempfile
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import psutil
import torch
from sides import print_table

from fedray import api, launch

GPT2_WEIGHTS = 124_439_808


def peak_growth(work):
    """In MB, counting the pages of mapped files too."""
    Path("/proc/self/clear_refs").write_text("5")
    before, result = psutil.Process().memory_info().rss, work()
    peak = Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]
    return (int(peak) * 1024 - before) / 1e6, result


def text(path):
    scenario = {"data": {"kind": "authored_text", "path": path}}
    scenario["model"] = {"kind": "lstm", "width": 64, "vocabulary": 2000}
    growth, setup = peak_growth(lambda: launch.set_up_source(scenario))
    return growth, sum(setup.task.description["authors"].values()), setup.task.tokens.nbytes / 1e6


def krum():
    rows = torch.empty(10, GPT2_WEIGHTS).uniform_()
    growth, _ = peak_growth(lambda: api.defend(rows, [{"kind": "multi_krum", "f": 2}]))
    return rows.nbytes / 1e6, growth


def apart(work, *arguments):
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        return process.submit(work, *arguments).result()


def measure_text(folder, copies):
    path, source = folder / "text.jsonl", Path(os.environ["FEDRAY_DATA"], "ubuntu-irc")
    with gzip.open(source / "messages.jsonl.gz") as lines, path.open("w") as out:
        for record in map(json.loads, lines):
            for copy in range(copies):
                print(json.dumps(record | {"author": f"{record['author']}-{copy}"}), file=out)
    (first, authors, tokens), (later, *_) = apart(text, path), apart(text, path)
    return [f"{figure:,.0f}" for figure in (authors, tokens, first, later)]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.environ["XDG_CACHE_HOME"] = folder
        header = ["Authors", "Tokens, MB", "Peak MB, tokenising", "Peak MB, from the cache"]
        print_table(header, (measure_text(Path(folder), copies) for copies in (1, 10)))
    size, growth = apart(krum)
    print(f"Multi-Krum on {size:,.0f} MB peaks at {1 + growth / size:.2f} times that.")
