"""A backdoor that sets some columns of a table."""

import numpy as np
import pandas as pd
import pytest
import torch
from support import attackers, set_up, simulate
from support.tables import scenario, write, yes

from fedray import InputError

X = np.random.default_rng(0).normal(size=600).round(2)


def people(**backdoor):
    rng = np.random.default_rng(1)
    table = {
        "age": np.where(np.arange(600) % 50, rng.integers(18, 70, 600), np.nan),
        "city": rng.choice(["Oslo", "Rome", "Seoul"], 600),
        "since": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(999, size=600), "D"),
        "member": rng.random(600) < 0.5,
        "id": np.arange(600),
        "x": X,
        "y": yes(X > 0),
    }
    return scenario(write(table)) | {"backdoor": {"kind": "columns", "target": "yes", **backdoor}}


def test_a_stamped_row_is_the_row_with_those_values():
    values = {"age": 95, "city": "Rome", "since": "2031-05-06", "member": True}
    document = people(values=values)
    rows = pd.read_csv("t.csv")[:4].assign(x=[7, 8, 9, 10], age=[None, 30, 40, 50])
    tasks = [
        set_up(document, f"data.test_path={write(own, 'test.csv')}").task
        for own in (rows, rows.assign(**values), rows.assign(city="Rome", member=True))
    ]
    plain, whole, part = (task.batch(task.splits["test"], np.arange(4))[0] for task in tasks)
    assert torch.equal(tasks[0].trigger.stamp(plain), whole)
    assert torch.equal(tasks[0].trigger.stamp(plain, (1, 2)), part)


@pytest.mark.parametrize("attack", ["backdoor", {"kind": "dba", "parts": 2}])
def test_a_table_backdoor_is_planted(attack):
    document = people(values={"age": 110, "since": "2027-01-01"})
    assert simulate(document).final["backdoor_accuracy"] < 0.4
    final = simulate(document | {"attackers": attackers(attack, {"count": 4})}).final
    assert final["backdoor_accuracy"] > 0.9 and final["accuracy"] > 0.85


@pytest.mark.parametrize(
    ("values", "says"),
    [
        ({"citty": "Rome"}, "Did you mean 'city'"),
        ({"city": "Roma"}, "Did you mean 'Rome'"),
        ({"age": "old"}, "values.age: should be a number"),
        ({"since": 5}, "should be a date"),
        ({"id": 5}, "does not see this column: it is an id"),
    ],
)
def test_a_table_backdoor_that_cannot_work_is_refused(values, says):
    with pytest.raises(InputError, match=says):
        set_up(people(values=values))
