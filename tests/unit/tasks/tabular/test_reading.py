"""Reading, encoding and splitting a table."""

import gzip
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from support import set_up, tiny

import fedray


def frame(count=60):
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "age": np.where(np.arange(count) % 9 == 4, np.nan, rng.integers(18, 80, count)),
            "score": rng.normal(size=count).round(3),
            "city": rng.choice(["Köln", "Oslo, N", "Rome"], count),
            "y": np.tile(["no", "yes", "no"], count // 3),
        }
    )


CLEAN = frame().to_csv(index=False)


def load(content, name="t.csv", **options):
    if content is not None:
        Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return set_up({"data": {"path": name, "label": "y", **options}}).task


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (frame().to_csv(index=False, sep=";"), {}),
        (frame().to_csv(index=False, sep="\t"), {}),
        (frame().to_csv(index=False, sep=";", decimal=","), {"decimal": ","}),
        (frame().to_csv(index=False, na_rep="N/A", quoting=1), {}),
        (frame().to_csv(), {}),
        (frame().iloc[:, ::-1].to_csv(index=False), {}),
        ("\ufeff" + CLEAN.replace("\n", "\r\n"), {}),
        (CLEAN.replace("\n", "\n\n,,,\n"), {}),
        (CLEAN.replace("\n", ",\n"), {}),
        ("Customers, 2026\n\n" + CLEAN, {}),
        (CLEAN.encode("cp1252"), {"encoding": "cp1252"}),
        (frame().to_csv(index=False, sep=";", decimal=","), {}),
        (CLEAN.replace(",y", ",Y", 1), {}),
        (gzip.compress(CLEAN.encode()), {"name": "T.CSV.GZ"}),
        (frame().to_json(orient="records", lines=True), {"name": "T.JSONL"}),
        (frame().to_json(orient="records", indent=2), {"name": "t.json"}),
        (frame().to_csv(index=False, header=False), {"columns": list(frame())}),
        (
            frame().to_csv(index=False, header=False, sep=";", decimal=","),
            {"columns": list(frame())},
        ),
        (CLEAN, {"columns": list(frame())}),
        (gzip.compress(CLEAN.encode()), {"name": "t.csv.gz"}),
        (frame().to_parquet(), {"name": "t.parquet"}),
    ],
    ids=range(21),
)
def test_a_table_as_people_save_it_gives_the_clean_result(content, options):
    assert load(content, **options).fingerprint == load(CLEAN).fingerprint


@pytest.mark.parametrize(
    ("content", "says"),
    [
        (CLEAN + "forty,1,Rome,no\n", "line 62: 'forty' is no number"),
        (CLEAN + '"1,2",1,Rome,no\n', "line 62: '1,2' is no number"),
        (CLEAN + "4,1e200,Rome,no\n", "line 62: the column 'score' holds 1e.200"),
        (CLEAN + "4,1,rome,no\n", "line 62: the column 'city' has both 'Rome' and 'rome'"),
        (frame().assign(city="01/02/2024").to_csv(index=False), "`date_order: dmy`"),
        (CLEAN + "4,1,Rome,\n", "line 62 has no label"),
        (CLEAN + "4,1,Rome,No\n", "both 'No' and 'no'"),
        (CLEAN + "Total: 60\n", "line 62 has 1 cells"),
        (CLEAN + '4,1,"Rome,no\n4,1,Rome,no\n', "line 62: .* quotation marks"),
        (CLEAN.replace("score", "age"), "two columns are named 'age'"),
        (CLEAN.replace(",y", ",yy"), "Did you mean 'yy'"),
        (CLEAN.replace("yes", "no"), "one value only"),
        (CLEAN.encode("cp1252"), "not utf-8 text"),
        (CLEAN.encode("utf-16"), "not utf-8 text"),
        ("age,y\n", "no rows"),
        ("", "no header"),
        (None, "there is no file"),
    ],
    ids=range(17),
)
def test_a_table_that_cannot_be_trusted_names_the_cause(content, says):
    with pytest.raises(fedray.InputError, match=says):
        load(content)


def test_encoders_know_training_rows_only():
    Path("test.csv").write_text("x,c,y\n100,new,a\n,u,b\n")
    task = load("x,c,y\n1,u,a\n3,v,b\n1,v,a\n3,u,b\n", test_path="test.csv")
    inputs, labels = task.batch(task.splits["test"], np.arange(2))
    assert inputs.tolist() == [[98, 0, 0], [0, 1, 0]]
    assert labels.tolist() == [0, 1]


def test_dates_are_numbers():
    task = load("day,y\n" + "1970-01-02,a\n1970-01-04T00:00,b\n" * 5)
    assert task.description["columns"][0]["mean"] == 2


def test_splits_are_disjoint_stratified_and_apart_from_the_seed():
    table = frame(300).assign(age=np.arange(300)).to_csv(index=False)
    shares = {"validation_fraction": 0.1, "public_fraction": 0.2, "trusted_fraction": 0.05}
    task = load(table, **shares)
    age = task.description["columns"][0]
    ids = {
        name: (split.inputs[:, 0] * age["scale"] + age["mean"]).round()
        for name, split in task.splits.items()
    }
    assert [len(part) for part in ids.values()] == [60, 30, 60, 15, 135]
    assert sorted(np.concatenate(list(ids.values()))) == list(range(300))
    assert task.splits["test"].labels.sum() == 20
    assert set_up(tiny(seed=1)).task.fingerprint == set_up(tiny(seed=2)).task.fingerprint


def test_metrics_on_a_hand_worked_case():
    outputs = torch.tensor([[1.0, 0], [1, 0], [1, 0], [0, 1], [1, 0], [torch.nan, 0]])
    scores = load(CLEAN).score(outputs, torch.tensor([0, 0, 0, 1, 1, 0]))
    assert (scores["accuracy"], scores["balanced_accuracy"]) == pytest.approx((4 / 6, 0.625))


def test_a_partition_by_column_makes_one_client_a_value():
    Path("t.csv").write_text(CLEAN)
    clients = {"partition": {"kind": "by", "column": "city"}}
    setup = set_up({"data": {"path": "t.csv", "label": "y", "keep": ["city"]}, "clients": clients})
    cities = setup.task.splits["train"].inputs[:, -1]
    assert [len(set(cities[setup.population.rows_of(client)])) for client in range(3)] == [1] * 3
    assert setup.scenario.clients.count == 3


def test_a_hub_set_goes_through_datasets(monkeypatch, tmp_path):
    for name, value in {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path / "hub")}.items():
        monkeypatch.setenv(name, value)
    Path("set").mkdir()
    frame()[:45].to_parquet("set/train.parquet")
    frame()[45:].to_parquet("set/test.parquet")
    from_hub = set_up({"data": {"hub": str(tmp_path / "set"), "label": "y"}}).task
    from_files = load(None, "set/train.parquet", test_path="set/test.parquet")
    assert from_hub.fingerprint == from_files.fingerprint
