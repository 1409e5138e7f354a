"""Sweeps on Ray, and large ones."""

import json
import subprocess
import time
from pathlib import Path

import pandas as pd
import psutil
from support import attackers, tiny
from support.processes import FEDRAY
from support.studies import STUDY

import fedray
from fedray.studies import prefixes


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


def test_a_thousand_onsets_are_planned_with_a_few_looks_at_each_cell(monkeypatch):
    onsets = {"attackers.0.schedule.0.rounds": [f"{first}-" for first in range(2, 1002)]}
    study = tiny(rounds=2000, attackers=attackers("sign_flip"), sweep=onsets)
    looks, run_key = [], prefixes.run_key
    monkeypatch.setattr(prefixes, "run_key", lambda *args: looks.append(1) or run_key(*args))
    # The cell that is attacked from round k shares k - 1 rounds; the last two share 999.
    saved = sum(range(1, 1000))
    assert f"shared prefixes save {saved:,}" in fedray.check(study)
    assert len(looks) == 2000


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


def test_a_sweep_on_ray_equals_the_one_in_process(study):
    on_ray = fedray.sweep(STUDY)
    assert {run.summary["shared_rounds"] for run in on_ray.runs} == {6, 8}
    for table in ("results", "rounds", "updates"):
        pd.testing.assert_frame_equal(
            getattr(on_ray, table), getattr(study, table), check_exact=True
        )
