"""The tables of a report."""

import pandas as pd
from support import in_process, tiny

import fedray


def test_many_defenses_go_down_the_page():
    bounds = list(range(1, 10))
    sweep = {"train.lr": [0.1, 0.2], "defense.clip.bound": bounds}
    study = in_process.sweep(tiny(rounds=1, defense=["clip"], sweep=sweep))
    fedray.report(study.path)
    table = pd.read_csv(study.path / "report/accuracy.csv")
    assert list(table) == ["defense.clip.bound", "lr=0.1", "lr=0.2"]
    assert table["defense.clip.bound"].tolist() == bounds
    assert table["lr=0.2"].tolist() == (100 * study.results.accuracy[9:]).round(1).tolist()
