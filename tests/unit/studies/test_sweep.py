"""Sweeps: their cells, shared prefixes and tables."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import load_file
from scipy import stats
from support import in_process, tiny
from support.studies import STUDY

import fedray
from fedray.config.reading import read_document
from fedray.studies import tables
from fedray.studies.plan import plan_study
from fedray.studies.prefixes import plan_prefixes


def cells(document, *changes):
    return plan_study(*read_document(document, changes), changes)


def test_prefixes_branch_where_cells_first_differ():
    setups = [cell.setup for cell in cells(STUDY, "sweep.seed=[0]")]
    prefixes, parents = plan_prefixes(setups)
    through = {prefix: [] for prefix in prefixes}
    for cell, prefix in sorted(parents.items()):
        while prefix:
            through[prefix].append(cell)
            prefix = prefix.parent
    assert all(prefix.run in members for prefix, members in through.items())
    assert {(prefix.rounds, tuple(members)) for prefix, members in through.items()} == {
        (4, (0, 1, 2, 3, 4, 5)),
        (6, (0, 1, 4, 5)),
        (6, (2, 3)),
        (8, (0, 4)),
        (8, (1, 5)),
    }
    apart = cells(tiny(sweep={"train.lr": [0.1, 0.2], "defense": [[], ["clip"]]}))
    assert plan_prefixes([cell.setup for cell in apart]) == ([], {})


def test_the_summary_agrees_with_scipy(study):
    results = pd.read_csv(study.path / "results.csv")
    assert list(results)[:5] == ["attackers", "defense", "seed", "status", "accuracy"]
    late, clean = (
        results.query(f"attackers == '{name}' and defense == 'both'").loss.to_numpy()
        for name in ("late", "clean")
    )
    summary = pd.read_csv(study.path / "summary.csv").set_index(["attackers", "defense", "metric"])
    row = summary.loc["late", "both", "loss"]
    assert (row["n"], row["mean"]) == pytest.approx((3, late.mean()))
    assert (row["low"], row["high"]) == pytest.approx(
        stats.ttest_1samp(late, 0).confidence_interval()
    )
    paired = stats.ttest_rel(late, clean).confidence_interval()
    assert (row["difference_low"], row["difference_high"]) == pytest.approx(paired)
    assert np.isnan(summary.loc["clean", "both", "loss"]["difference"])


def test_variants_set_several_keys_and_inner_keys_come_last():
    sweep = {
        "defense.clip.bound": [3],
        "variants.size": {"big": {"model.hidden": [9], "defense": ["clip"]}},
        "protocol": [{"kind": "fedbuff", "buffer": 2}],
    }
    [cell] = cells(tiny(sweep=sweep))
    assert cell.labels == {"defense.clip.bound": 3, "size": "big", "protocol": "fedbuff(buffer=2)"}
    assert (cell.setup.scenario.model.hidden, cell.setup.scenario.defense[0].bound) == ([9], 3)


@pytest.mark.parametrize(
    ("sweep", "says"),
    [
        ({"train.lr": [0.1, -1]}, r"(?s)train.lr: should be greater .* cell train.lr=-1"),
        ({"train.rate": [1]}, "train.rate: unknown key"),
        ({"seed": 3}, "should be a list"),
        ({"seed": [1, 1]}, "listed twice"),
        ({"seed": range(100), "rounds": range(1, 100)}, "limit is 5,000"),
        (None, "a study needs keys"),
    ],
)
def test_every_cell_is_validated_before_any_starts(sweep, says):
    with pytest.raises(fedray.InputError, match=says):
        in_process.sweep(tiny(sweep=sweep), "out")
    assert not Path("out").exists()


def test_a_study_is_not_mistaken_for_a_run_nor_a_set_key_ignored():
    with pytest.raises(fedray.InputError, match="use `fedray sweep`"):
        in_process.run(STUDY)
    with pytest.raises(fedray.InputError, match="would undo --set seed"):
        fedray.check(STUDY, changes=["seed=7"])


def test_init_starts_from_a_stored_model(study):
    source = study.runs[0].path
    copied = in_process.run(tiny(init=source, seed=5, train={"lr": 0}))
    for name, tensor in load_file(source / "model.safetensors").items():
        np.testing.assert_array_equal(load_file(copied.path / "model.safetensors")[name], tensor)
    assert copied.rounds["round"][0] == 1
    with pytest.raises(fedray.InputError, match="init: that run had another model"):
        in_process.run(tiny(init=source, model={"hidden": [5]}))


def test_exports_keep_text_as_text():
    table = pd.DataFrame(
        {"=name": ["@SUM(A1)", r"a_b & \input{x} 5% | <i>"], "n": ["-1.5 ± 0.2", -3]}
    )
    assert tables.to_csv(table).splitlines()[:2] == ["'=name,n", "'@SUM(A1),-1.5 ± 0.2"]
    assert r"| a_b \& \\input{x} 5% \| \<i\> | -3 |" in tables.to_markdown(table)
    assert r"a\_b \& \textbackslash{}input\{x\} 5\% \textbar{} \textless{}i" in tables.to_latex(
        table
    )
