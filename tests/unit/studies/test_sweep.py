import json
import subprocess
import time
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest
from safetensors.numpy import load_file
from scipy import stats
from support import FEDRAY, attackers, tiny

import fedray
from fedray.config.reading import read_document
from fedray.studies import prefixes, tables
from fedray.studies.plan import plan_study
from fedray.studies.prefixes import plan_prefixes

FAST = {"latency": {"kind": "constant", "seconds": 2}}
STUDY = tiny(
    rounds=14,
    clients={"count": 12, "drop_rate": 0.1},
    train={"momentum": 0.5, "keep_optimizer": True},
    protocol={"kind": "fedbuff", "concurrency": 8, "buffer": 5},
    sweep={
        "attackers": {
            "clean": [],
            "early": attackers("gaussian", rounds="5-"),
            "late": attackers({"kind": "sign_flip", "scale": 4}, {"count": 4}, FAST, rounds="9-"),
        },
        "defense": {
            "noise": ["noise"],
            "both": [{"kind": "multi_krum", "rounds": "7-"}, "noise"],
        },
        "seed": [0, 1, 2],
    },
)


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    return fedray.sweep(STUDY, tmp_path_factory.mktemp("study"))


def cells(document, *changes):
    return plan_study(*read_document(document, changes), changes)


def test_forked_cells_equal_the_cells_run_alone(study):
    alone = fedray.sweep(STUDY, share=False)
    assert {run.summary["shared_rounds"] for run in study.runs} == {6, 8}
    assert {run.summary["shared_rounds"] for run in alone.runs} == {0}
    assert study.results.model_sha256.nunique() == 18
    for table in ("results", "rounds", "updates"):
        pd.testing.assert_frame_equal(
            getattr(study, table), getattr(alone, table), check_exact=True
        )
    repeated = fedray.run(study.runs[-1].path / "scenario.yaml")
    assert repeated.summary["model_sha256"] == study.results.model_sha256.iloc[-1]


def test_prefixes_branch_where_cells_first_differ():
    scenarios = [cell.setup.scenario for cell in cells(STUDY, "sweep.seed=[0]")]
    prefixes, parents = plan_prefixes(scenarios)
    through = {prefix: [] for prefix in prefixes}
    for cell, prefix in sorted(parents.items()):
        while prefix:
            through[prefix].append(cell)
            prefix = prefix.parent
    assert all(prefix.cell in members for prefix, members in through.items())
    assert {(prefix.rounds, tuple(members)) for prefix, members in through.items()} == {
        (4, (0, 1, 2, 3, 4, 5)),
        (6, (0, 1, 4, 5)),
        (6, (2, 3)),
        (8, (0, 4)),
        (8, (1, 5)),
    }
    apart = cells(tiny(sweep={"train.lr": [0.1, 0.2], "defense": [[], ["clip"]]}))
    assert plan_prefixes([cell.setup.scenario for cell in apart]) == ([], {})


def test_a_thousand_onsets_are_planned_with_a_few_looks_at_each_cell(monkeypatch):
    onsets = {"attackers.0.schedule.0.rounds": [f"{first}-" for first in range(2, 1002)]}
    study = tiny(rounds=2000, attackers=attackers("sign_flip"), sweep=onsets)
    looks, history = [], prefixes.history
    monkeypatch.setattr(prefixes, "history", lambda *args: looks.append(1) or history(*args))
    # The cell that is attacked from round k shares k - 1 rounds; the last two share 999.
    saved = sum(range(1, 1000))
    assert f"shared prefixes save {saved:,}" in fedray.check(study)
    assert len(looks) == 2000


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


def test_a_killed_study_resumes_and_skips_what_is_finished(study):
    Path("s.yaml").write_text(json.dumps(STUDY))
    process = subprocess.Popen([*FEDRAY, "sweep", "s.yaml", "--out", "out"], stderr=subprocess.PIPE)
    while len(list(Path("out/runs").glob("*/model.safetensors"))) < 4:
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.005)
    children = psutil.Process(process.pid).children(recursive=True)
    process.kill()
    process.wait()
    for child in children:
        if child.is_running():
            child.kill()
    Path("s.yaml").unlink()

    killed = fedray.load("out")
    finished = [run.path / "summary.json" for run in killed.runs if run and run.complete]
    assert finished and "pending" in set(killed.results.status)
    stamps = [path.stat().st_mtime_ns for path in finished]
    pd.testing.assert_frame_equal(fedray.resume("out").results, study.results)
    assert stamps == [path.stat().st_mtime_ns for path in finished]


def test_a_failed_cell_is_recorded_and_the_rest_go_on():
    misfit = {"kind": "centered_clipping", "center": [1, 2, 3]}
    study = fedray.sweep(tiny(sweep={"defense": {"bad": [misfit], "fine": [], "also": ["clip"]}}))
    assert study.results.status.tolist() == ["failed", "finished", "finished"]
    assert "clipping.py" in (study.runs[0].path / "error.txt").read_text()
    assert study.summary.query("metric == 'accuracy'").unfinished.tolist() == [1, 0, 0]
    assert "Runs that did not finish" in fedray.report(study.path).read_text()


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
        fedray.sweep(tiny(sweep=sweep), "out")
    assert not Path("out").exists()


def test_a_study_is_not_mistaken_for_a_run_nor_a_set_key_ignored():
    with pytest.raises(fedray.InputError, match="use `fedray sweep`"):
        fedray.run(STUDY)
    with pytest.raises(fedray.InputError, match="would undo --set seed"):
        fedray.check(STUDY, changes=["seed=7"])


def test_init_starts_from_a_stored_model(study):
    source = study.runs[0].path
    copied = fedray.run(tiny(init=source, seed=5, train={"lr": 0}))
    for name, tensor in load_file(source / "model.safetensors").items():
        np.testing.assert_array_equal(load_file(copied.path / "model.safetensors")[name], tensor)
    assert copied.rounds["round"][0] == 1
    with pytest.raises(fedray.InputError, match="init: that run had another model"):
        fedray.run(tiny(init=source, model={"hidden": [5]}))


def test_exports_keep_text_as_text():
    table = pd.DataFrame(
        {"=name": ["@SUM(A1)", r"a_b & \input{x} 5% | <i>"], "n": ["-1.5 ± 0.2", -3]}
    )
    assert tables.to_csv(table).splitlines()[:2] == ["'=name,n", "'@SUM(A1),-1.5 ± 0.2"]
    assert r"| a_b \& \\input{x} 5% \| \<i\> | -3 |" in tables.to_markdown(table)
    assert r"a\_b \& \textbackslash{}input\{x\} 5\% \textbar{} \textless{}i" in tables.to_latex(
        table
    )
