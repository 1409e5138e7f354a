"""Writing small tables, and scenarios on them."""

from pathlib import Path

import numpy as np
import pandas as pd

import fedray
from support import set_up


def yes(condition):
    return np.where(condition, "yes", "no")


def write(columns, name="t.csv", sep=","):
    pd.DataFrame(columns).to_csv(name, index=False, sep=sep)
    return name


def scenario(path="t.csv", **data):
    data = {"path": str(Path(path).absolute()), "label": "y", **data}
    return {"data": data, "rounds": 20, "train": {"lr": 0.3, "epochs": 2}}


def task_of(columns, sep=",", **data):
    return set_up(scenario(write(columns, sep=sep), **data)).task


def plan_of(columns, **data):
    return fedray.check(scenario(write(columns), **data))


def inputs_of(task):
    return [column["column"] for column in task.description["columns"]]
