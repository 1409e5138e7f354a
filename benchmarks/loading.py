"""Time and peak memory of loading a CSV file and MNIST, at a tenth of their size and whole.

Each load has a process of its own. It needs Linux, and for MNIST its files under FEDRAY_DATA. To
measure another version of fedray, put that first on PYTHONPATH.
"""

import gzip
import os
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from memory import apart, peak_growth
from sides import print_table

from fedray.tasks.task import DATA


def write_table(path, rows):
    """An id, six columns of numbers, three of categories, a date and the label."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(rows, 4)).round(4)).add_prefix("x")
    table.assign(
        id=np.arange(rows),
        age=np.where(rng.random(rows) < 0.05, np.nan, rng.integers(18, 90, rows)),
        income=rng.integers(200_000, size=rows),
        day=pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(1500, size=rows), "D"),
        **{
            f"c{n}": np.char.add("kind ", rng.integers(n, size=rows).astype(str))
            for n in (3, 9, 50)
        },
        label=np.where(table["x0"] > 0, "yes", "no"),
    ).to_csv(path, index=False)
    return {"kind": "table", "path": path}


def write_tenth(source, target):
    target.mkdir(parents=True)
    for file in source.glob("*-ubyte.gz"):
        content = gzip.decompress(file.read_bytes())
        start, count = 4 + 4 * content[3], int.from_bytes(content[4:8])
        body = content[start : start + (len(content) - start) // count * (count // 10)]
        header = content[:4] + (count // 10).to_bytes(4) + content[8:start]
        (target / file.name).write_bytes(gzip.compress(header + body))


def load(block, root):
    os.environ["FEDRAY_DATA"] = str(root)
    data, wall, cpu = DATA.parse(block), time.perf_counter(), time.process_time()
    growth, task = peak_growth(lambda: data.load(None))
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    rows = sum(map(len, task.splits.values()))
    return [block["kind"], f"{rows:,}", f"{wall:.2f}", f"{cpu:.2f}", f"{growth:,.0f}"]


def loads(folder):
    for rows in (50_000, 500_000):
        yield write_table(folder / f"{rows}.csv", rows), folder
    if (root := os.environ.get("FEDRAY_DATA")) and Path(root, "mnist").is_dir():
        write_tenth(Path(root, "mnist"), folder / "mnist")
        yield {"kind": "mnist"}, folder
        yield {"kind": "mnist"}, root


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        header = ["Data", "Rows", "Seconds", "CPU seconds", "Peak MB"]
        print_table(header, (apart(load, *one) for one in loads(Path(scratch))))
