"""What `fedray check` says about the data."""

from fedray.engine.setup import Setup

SHOWN = 12


def few(names: list[str]) -> str:
    return ", ".join(names[:SHOWN]) + (", ..." if len(names) > SHOWN else "")


def describe_data(setup: Setup) -> list[tuple[str, str]]:
    task = setup.task
    splits = ", ".join(f"{len(rows):,} {name}" for name, rows in task.splits.items() if len(rows))
    inputs = " x ".join(map(str, task.input_shape))
    rows = [
        ("data", f"{setup.scenario.data.kind}: {splits} rows of {inputs} inputs"),
        ("classes", f"{len(task.classes):,}: {few(task.classes)}"),
    ]
    for unit in ("authors", "patients"):
        if counts := task.description.get(unit):
            rows.append((unit, ", ".join(f"{n:,} {split}" for split, n in counts.items() if n)))
    if dropped := task.description.get("dropped_rows"):
        rows.append(
            ("dropped", ", ".join(f"{count:,} {why} rows" for why, count in dropped.items()))
        )
    left_out = task.description.get("left_out", {})
    rows += [("left out", f"{what}: {why}") for what, why in left_out.items()]
    columns = task.description.get("columns", [])
    numbers = [column["column"] for column in columns if "mean" in column]
    categories = [
        f"{column['column']} ({len(column['categories']) or 'unused: no value occurs twice'})"
        for column in columns
        if "categories" in column
    ]
    named = (("numbers", numbers), ("categories", categories))
    return rows + [(label, few(names)) for label, names in named if names]
