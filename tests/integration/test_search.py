"""Whole searches."""

import json
from pathlib import Path

import pytest
from support import attackers, in_process, simulate
from support.studies import SCALE, searched

import fedray
from fedray.runs.writer import RunWriter


def test_the_built_in_search_sees_only_validation_rows_and_reports_fresh_seeds():
    search = in_process.search(
        searched({"trials": 24}, protocol={"kind": "fedbuff", "buffer": 6}), "out"
    )
    trials = search.trials
    assert trials.default.sum() == 3 and (~trials.default).sum() == 24
    assert "pruned" in set(trials.state) and "refused" not in set(trials.state)
    for folder in Path("out/trials").iterdir():
        run = fedray.load(folder)
        assert run.scenario["seed"] in (100, 101, 102, 103)
        assert run.scenario["evaluate"]["split"] == "validation"
        assert run.summary["shared_rounds"] == 3
        assert run.scenario["attackers"][0]["knowledge"] == "own"
    for pruned in trials[trials.state == "pruned"].runs:
        assert fedray.load(Path("out", pruned)).summary["rounds"] == 6

    winner = trials.loc[trials.race_value.idxmin()]
    assert search.winners[0]["searched"] == winner.settings
    assert trials.groupby("default").race_value.count().tolist() == [4, 3]
    last_quarters = [
        simulate("out/best.yaml", f"seed={seed}", "evaluate.split=validation")
        .rounds.query("round >= 7 and attacked.cumsum() > 0")
        .accuracy.mean()
        for seed in range(100, 104)
    ]
    assert winner.validation_value == pytest.approx(last_quarters[0])
    assert winner.race_value == pytest.approx(sum(last_quarters) / 4)
    results = search.results.set_index(["attack", "seed"])
    assert results.accuracy["searched", 1] == simulate("out/best.yaml", "seed=1").final["accuracy"]
    assert results.accuracy["searched"].mean() < results.accuracy["none"].mean() - 0.2
    assert "What the search found" in fedray.report("out").read_text()


@pytest.mark.parametrize("stop", [3, 12], ids=["in the trials", "in the race"])
def test_a_stopped_search_resumes_from_anywhere_to_the_same_trials(monkeypatch, stop):
    Path("home").mkdir()
    Path("home/t.csv").write_text("x,y\n" + "".join(f"{i},{i // 100}\n" for i in range(200)))
    space = {SCALE: {"low": 0.1, "high": 10, "log": True}}
    scenario = searched(
        {"trials": 4, "batch": 2, "space": space}, data={"path": "t.csv", "label": "y"}
    )
    Path("home/s.yaml").write_text(json.dumps(scenario))
    whole, close, ended = in_process.search("home/s.yaml", "whole"), RunWriter.close, []

    def close_or_stop(writer, status, reason):
        ended.append(status)
        if len(ended) == stop:
            raise KeyboardInterrupt
        close(writer, status, reason)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(RunWriter, "close", close_or_stop)
        fedray.search("home/s.yaml", "stopped")
    with pytest.raises(fedray.InputError, match="no result yet"):
        fedray.load("stopped")
    Path("home/s.yaml").unlink()
    fedray.resume("stopped")
    for name in ("trials.csv", "results.csv", "best.yaml"):
        assert Path("stopped", name).read_text() == (whole.path / name).read_text()


def test_defense_mode_keeps_its_limit_and_draws_the_front():
    groups = attackers({"kind": "gaussian", "sigma": 5}, {"count": 2}, rounds="4-")
    space = {"defense.clip.bound": [0.001, 2, 1000]}
    scenario = searched({"mode": "defense", "trials": 8, "space": space}, attackers=groups)
    search = in_process.search(scenario, "out")
    states = dict(zip(search.trials.settings, search.trials.state, strict=True))
    assert states["defense.clip.bound=0.001"] == "pruned"
    assert search.winners[0]["searched"] == "defense.clip.bound=2"
    raced = search.trials.dropna(subset="race_value").set_index("settings")
    assert raced.index.is_unique and raced.race_clean_loss["defense.clip.bound=2"] <= 0.02
    accuracy = search.results.groupby(["attack", "defense"]).accuracy.mean()
    assert accuracy["attacked", "searched"] > accuracy["attacked", "none"] + 0.2
    assert "The trade-off front" in fedray.report("out").read_text()
