"""Held-out rows give nothing away, and real features and naturally equal rows are left alone."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from support import in_process, play, set_up, simulate, tiny
from support.tables import inputs_of, plan_of, scenario, task_of, write, yes

import fedray
from fedray import InputError

RNG = np.random.default_rng(0)
N = 400
X = RNG.normal(size=N).round(2)
SORTED = yes(np.arange(N) >= N / 2)
NOISE = pd.DataFrame(RNG.normal(size=(N, 20)).round(2)).add_prefix("x")
NOISE["y"] = yes(RNG.random(N) < 0.5)


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("id", np.arange(N) + 1),
        ("Unnamed: 0", np.arange(N)),
        ("PassengerId", np.arange(N) * 977),
        ("account_no", np.arange(N) * 31 + 10**9),
        ("Lfd", np.sort(RNG.permutation(600)[:N]) + 5000),
        ("patient_id", np.arange(N) // 2),
        ("user id", [f"u{i // 2}" for i in range(N)]),
    ],
)
def test_ids_are_no_inputs_unless_kept(name, cells):
    table = {name: cells, "x": X, "y": SORTED}
    assert task_of(table).fingerprint == task_of({"x": X, "y": SORTED}).fingerprint
    assert f"left out {name}: it" in " ".join(plan_of(table).split())
    assert name in inputs_of(task_of(table, keep=[name]))


def test_sorted_labels_cannot_be_learned_from_an_id():
    write({"id": np.arange(N), "x": X, "y": SORTED})
    assert simulate(scenario()).final["accuracy"] < 0.65


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("income", np.sort(RNG.choice(10**5, N, replace=False))),
        ("year", np.arange(N) + 1600),
        ("depth", np.arange(N) / 4),
        ("paid", RNG.choice(10**6, N, replace=False)),
        ("store_id", np.arange(N) % 7),
        ("on", pd.date_range("2020-01-01", periods=N)),
    ],
)
def test_features_that_are_unique_or_sorted_stay(name, cells):
    assert name in inputs_of(task_of({name: cells, "x": X, "y": SORTED}))


def test_a_test_file_may_count_its_rows_anew():
    write({"n": np.arange(100), "x": X[:100] + 9, "y": SORTED[::4]}, "test.csv")
    task = task_of({"n": np.arange(N), "x": X, "y": SORTED}, test_path="test.csv")
    assert inputs_of(task) == ["x"]


def rows_by_split(task):
    return [{row.tobytes() for row in split.inputs} for split in task.splits.values()]


@pytest.mark.parametrize(
    "table",
    [
        pd.concat([NOISE[:100]] * 8),
        pd.concat([NOISE[:100]] * 8).assign(id=range(800)),
        pd.concat([NOISE[:100]] * 8).assign(name=[f"n{i}" for i in range(800)]),
        pd.concat([NOISE.assign(n=range(N))] * 2),
        pd.concat([NOISE[["x0", "x1", "y"]][:100]] * 8),
        pd.concat([NOISE.drop(columns="y").gt(0).assign(y=NOISE["y"])] * 3),
        pd.concat([NOISE, NOISE[:30]]),
    ],
    ids=["copies", "new ids", "new names", "same ids", "two columns", "flags", "a few"],
)
def test_copies_of_a_row_share_its_split(table):
    task = task_of(table, validation_fraction=0.2, public_fraction=0.1, trusted_fraction=0.1)
    splits = rows_by_split(task)
    assert sum(map(len, splits)) == len(set.union(*splits))
    assert sum(map(len, task.splits.values())) == len(table)
    assert not {"id", "n"} & set(inputs_of(task))


def test_repeated_random_labels_cannot_be_learned():
    assert "1,200 rows are copies" in plan_of(pd.concat([NOISE] * 4))
    assert simulate(scenario(), "rounds=60").final["accuracy"] < 0.62
    assert simulate(scenario(equal_rows="apart"), "rounds=60").final["accuracy"] > 0.7


def natural_tables():
    town, age = RNG.integers(12, size=2000), RNG.integers(18, 80, size=2000)
    noisy = yes(RNG.random(2000) < town / 12)
    yield {"town": town.astype(str), "y": yes(town > 5)}
    yield {"town": [f"t{t}" for t in town], "postcode": town * 111, "y": yes(town % 2)}
    yield {"town": town, "age": age, "y": yes(age > 40)}
    yield pd.get_dummies(town).assign(y=noisy)
    yield {"town": town, "lat": town * 1.37, "lon": town * 0.71, "y": noisy}
    yield {f"q{i}": RNG.integers(5, size=2000) for i in range(7)} | {"y": noisy}


@pytest.mark.parametrize("table", list(natural_tables()), ids=range(6))
def test_rows_that_are_equal_by_nature_are_split_as_ever(table):
    assert task_of(table).fingerprint == task_of(table, equal_rows="apart").fingerprint


def test_training_rows_that_are_test_rows_are_dropped():
    write(NOISE.sample(50, random_state=0), "test.csv")
    task = task_of(NOISE, test_path="test.csv", validation_fraction=0.1)
    assert [len(task.splits[s]) for s in ("train", "validation", "test")] == [315, 35, 50]
    assert "50 copied test rows" in plan_of(NOISE, test_path="test.csv")
    few = pd.DataFrame({"x": X.round(), "y": yes(X > 0)})
    assert len(task_of(few, test_path=write(few[-80:], "test.csv")).splits["train"]) == 320


@pytest.mark.parametrize("table", [NOISE, pd.DataFrame({"x": X.round(), "y": SORTED})])
def test_the_test_file_may_not_be_the_training_file(table):
    table.sample(frac=1, random_state=0).to_parquet("shuffled.parquet")
    for path in (write(table), shutil.copy("t.csv", "copy.csv"), "shuffled.parquet"):
        with pytest.raises(InputError, match="test_path: holds the same rows as `path`"):
            set_up(scenario(test_path=path))


def test_the_client_column_is_no_input():
    write({"site": np.arange(N) % 4 * 5, "x": X, "y": SORTED})
    by_site = {"clients": {"partition": {"kind": "by", "column": "site"}}}
    task = set_up(scenario() | by_site).task
    assert inputs_of(task) == ["x"] and set(task.owners) == {0, 5, 10, 15}
    assert "site: it names the client" in fedray.check(scenario() | by_site)
    assert inputs_of(set_up(scenario(keep=["site"]) | by_site).task) == ["site", "x"]


def stored(document, folder="earlier", released=False):
    """With `released`, its data.json has only the keys of format 1."""
    path = in_process.run(document, folder).path.absolute()
    if released:
        data = json.loads((path / "data.json").read_text())
        kept = {key: data[key] for key in ("rows", "classes", "sha256", "columns") if key in data}
        (path / "data.json").write_text(json.dumps(kept))
    return {"init": str(path)}


def month(towns, seed):
    rng = np.random.default_rng(seed)
    town = rng.choice(list(towns), N)
    return pd.DataFrame({"town": town, "size": rng.integers(3, size=N), "y": yes(town == "d")})


@pytest.mark.parametrize("released", [False, True])
def test_init_brings_its_encoding(released):
    init = stored(scenario(write(month("bcde", 0), "january.csv")), released=released)
    later = scenario(write(month("cdef", 1))) | init | {"rounds": 1, "train": {"lr": 0}}
    setup = set_up(later)
    assert setup.task.description["columns"] == fedray.load("earlier").data["columns"]
    assert play(setup).final["accuracy"] == 1
    assert play(replace(setup, initial=None)).final["accuracy"] < 0.9

    february = month("cdef", 1)
    for other, says in (
        (february.rename(columns={"size": "area"}), "no input 'area'"),
        (february.drop(columns="size"), "had the input 'size'"),
        (february.assign(size=february["town"]), "'size' holds numbers in only one"),
        (february.replace({"y": {"yes": "maybe"}}), "no class 'maybe'"),
    ):
        with pytest.raises(InputError, match=f"init: .*{says}"):
            set_up(scenario(write(other)) | init)


@pytest.mark.parametrize("kind", ["digits", "table", "few columns"])
def test_init_refuses_held_out_rows_that_were_trained_on(kind):
    write(NOISE if kind == "table" else month("bcde", 0))
    document = tiny(data={"kind": "digits"}) if kind == "digits" else scenario() | {"rounds": 1}
    document |= stored(document, released=True)
    for change in ("split_seed=1", "test_fraction=0.25", "validation_fraction=0.1"):
        with pytest.raises(InputError, match=f"init: that run trained on .*{change.split('=')[0]}"):
            set_up(document, f"data.{change}")
    for change in (
        "split_seed=0",
        "test_fraction=0.1",
        "max_train_rows=99",
        "trusted_fraction=0.1",
    ):
        assert set_up(document, f"data.{change}").initial


def test_init_knows_its_file_under_other_settings():
    document = scenario(write(NOISE)) | {"rounds": 1}
    document |= stored(document, released=True)
    write(NOISE.assign(x0=NOISE["x0"] + 1))
    assert set_up(document).initial
    with pytest.raises(InputError, match="init: that run trained on rows"):
        set_up(document, "data.split_seed=1")


def test_init_knows_its_rows_in_another_file_and_allows_other_rows():
    first = scenario(write(NOISE[:300])) | {"rounds": 1}
    init = stored(first)
    for rows in (NOISE, NOISE[:300][::-1]):
        with pytest.raises(InputError, match="init: that run trained on rows"):
            set_up(scenario(write(rows, "later.csv")) | init)
    other = scenario(write(NOISE[300:], "later.csv"), split_seed=3) | init | {"rounds": 1}
    second = stored(other, "second")
    with pytest.raises(InputError, match=r"that run began from .*earlier, which trained"):
        set_up(scenario(split_seed=3) | second)
