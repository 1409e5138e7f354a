"""What `fedray check` says about the data."""

import numpy as np

from fedray.config.setup import Setup
from fedray.tasks.task import Task

SHOWN = 12


def few(names: list[str]) -> str:
    return ", ".join(names[:SHOWN]) + (", ..." if len(names) > SHOWN else "")


def describe_data(setup: Setup) -> list[tuple[str, str]]:
    task = setup.task
    splits = ", ".join(f"{len(rows):,} {name}" for name, rows in task.splits.items() if len(rows))
    inputs = " x ".join(map(str, task.input_shape))
    rows = [
        ("data", f"{setup.scenario.data.kind}: {splits} rows of {inputs} inputs"),
        *_labels(task),
    ]
    for unit in ("authors", "patients"):
        if counts := task.description.get(unit):
            rows.append((unit, ", ".join(f"{n:,} {split}" for split, n in counts.items() if n)))
    if dropped := task.description.get("dropped_rows"):
        rows.append(
            ("dropped", ", ".join(f"{count:,} {why} rows" for why, count in dropped.items()))
        )
    if repeated := task.description.get("repeated_rows"):
        rows.append(("repeats", f"{repeated:,} rows are copies of another, and share its split"))
    columns = task.description.get("columns", [])
    left_out = task.description.get("left_out", {}) | {
        column["column"]: "no value occurs twice in the training rows"
        for column in columns
        if column.get("categories") == []
    }
    rows += [("left out", f"{what}: {why}") for what, why in left_out.items()]
    dates = task.description.get("dates", [])
    numbers = [c["column"] for c in columns if "mean" in c and c["column"] not in dates]
    categories = [f"{c['column']} ({len(c['categories'])})" for c in columns if c.get("categories")]
    named = (("numbers", numbers), ("dates", dates), ("categories", categories))
    return rows + [(label, few(names)) for label, names in named if names]


def _labels(task: Task) -> list[tuple[str, str]]:
    if target := task.description.get("target"):
        spread = f"mean {target['mean']:.4g} and standard deviation {target['scale']:.4g}"
        return [("target", f"{task.classes[0]}, with {spread}")]
    rows = [("classes", f"{len(task.classes):,}: {few(task.classes)}")]
    for split in ("test", "validation") if task.classifies else ():
        labels = task.splits[split].labels
        if len(unseen := labels[~np.isin(labels, task.splits["train"].labels)]):
            names = few([task.classes[label] for label in np.unique(unseen)])
            share = f"{len(unseen):,} of {len(labels):,} {split} rows"
            rows.append(("untrained", f"no training row has the class of {share}: {names}"))
    return rows
