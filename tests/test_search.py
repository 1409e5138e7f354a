import json
from pathlib import Path

import pandas as pd
import pytest
from support import attackers, simulate, tiny

import fedray
from fedray.config.reading import read_document
from fedray.runs.writer import RunWriter
from fedray.studies.report.search_parts import pareto_front
from fedray.studies.search import campaign
from fedray.studies.search.hunt import Hunt
from fedray.studies.search.spaces import DefenseSpace

SCALE = "attackers.0.schedule.0.attack.scale"


def hunt(search, group=None, **changes):
    gang = attackers("sign_flip", group=group, rounds="4-")
    scenario = tiny(rounds=9, train={"lr": 0.5}, attackers=gang, defense=["clip"])
    return scenario | {"search": {"fresh_seeds": [0, 1]} | search} | changes


def problem_of(scenario):
    [problem] = campaign.pose(*read_document(scenario))
    return problem


def test_the_built_in_search_sees_only_validation_rows_and_reports_fresh_seeds():
    search = fedray.search(hunt({"trials": 24}, protocol={"kind": "fedbuff", "buffer": 6}), "out")
    trials = search.trials
    assert trials.default.sum() == 3 and (~trials.default).sum() == 24
    assert "pruned" in set(trials.state) and "refused" not in set(trials.state)
    for folder in Path("out/trials").iterdir():
        run = fedray.load(folder)
        assert (run.scenario["seed"], run.scenario["evaluate"]["split"]) == (100, "validation")
        assert run.summary["shared_rounds"] == 3
        assert run.scenario["attackers"][0]["knowledge"] == "own"
    for pruned in trials[trials.state == "pruned"].runs:
        assert fedray.load(Path("out", pruned)).summary["rounds"] == 6

    winner = trials.loc[trials.validation_value.idxmin()]
    assert search.winners[0]["searched"] == winner.settings
    assert (
        simulate("out/best.yaml", "seed=100", "evaluate.split=validation").final["accuracy"]
        == winner.validation_value
    )
    results = search.results.set_index(["attack", "seed"])
    assert results.accuracy["searched", 1] == simulate("out/best.yaml", "seed=1").final["accuracy"]
    assert results.accuracy["searched"].mean() < results.accuracy["none"].mean() - 0.2
    assert "What the search found" in fedray.report("out").read_text()


def test_a_stopped_search_resumes_from_anywhere_to_the_same_trials(monkeypatch):
    Path("home").mkdir()
    Path("home/t.csv").write_text("x,y\n" + "".join(f"{i},{i // 100}\n" for i in range(200)))
    space = {SCALE: {"low": 0.1, "high": 10, "log": True}}
    scenario = hunt({"trials": 4, "batch": 2, "space": space}, data={"path": "t.csv", "label": "y"})
    Path("home/s.yaml").write_text(json.dumps(scenario))
    whole, close, ended = fedray.search("home/s.yaml", "whole"), RunWriter.close, []

    def stop_at_the_third(writer, status, reason):
        ended.append(status)
        if len(ended) == 3:
            raise KeyboardInterrupt
        close(writer, status, reason)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(RunWriter, "close", stop_at_the_third)
        fedray.search("home/s.yaml", "stopped")
    with pytest.raises(fedray.InputError, match="no result yet"):
        fedray.load("stopped")
    Path("home/s.yaml").unlink()
    fedray.resume("stopped")
    for name in ("trials.csv", "results.csv", "best.yaml"):
        assert Path("stopped", name).read_text() == (whole.path / name).read_text()


def test_defense_mode_keeps_its_limit_and_draws_the_front():
    gang = attackers({"kind": "gaussian", "sigma": 5}, {"count": 2}, rounds="4-")
    space = {"defense.clip.bound": [0.001, 2, 1000]}
    scenario = hunt({"mode": "defense", "trials": 8, "space": space}, attackers=gang)
    search = fedray.search(scenario, "out")
    states = dict(zip(search.trials.settings, search.trials.state, strict=True))
    assert states["defense.clip.bound=0.001"] == "pruned"
    assert search.winners[0]["searched"] == "defense.clip.bound=2"
    accuracy = search.results.groupby(["attack", "defense"]).accuracy.mean()
    assert accuracy["attacked", "searched"] > accuracy["attacked", "none"] + 0.2
    assert "The trade-off front" in fedray.report("out").read_text()


def test_no_winner_is_written_where_no_trial_keeps_the_constraints():
    search = {"trials": 1, "space": {SCALE: [1]}, "constraints": {"loss": {"below": 0}}}
    found = fedray.search(hunt(search), "out")
    assert set(found.results.attack) == {"none"} and not Path("out/best.yaml").exists()
    assert found.verdict(found.winners[0]) == "no trial kept the constraints"


def test_the_front_by_hand():
    points = {"validation_clean_loss": [0, 0, 1, 2, 3], "validation_value": [9, 7, 8, 2, 2]}
    assert pareto_front(pd.DataFrame(points), "backdoor_accuracy").index.tolist() == [1, 3]
    assert pareto_front(pd.DataFrame(points), "accuracy").index.tolist() == [0]


@pytest.mark.parametrize("knowledge", ["own", "colluding"])
@pytest.mark.parametrize("extra", [{}, {"backdoor": {"kind": "patch"}}, {"exchange": "logits"}])
def test_every_built_in_attack_is_within_the_threat_model(knowledge, extra):
    problem = problem_of(hunt({}, {"knowledge": knowledge}, protocol="fedbuff", **extra))
    space, study = problem.attack_space, Hunt(problem, None).study
    assert ("ipm" in space.kinds) == (knowledge == "colluding" and "backdoor" not in extra)
    for _ in range(25):
        [group] = problem.candidate(space(study.ask()), 100).scenario.attackers
        [entry] = group.schedule
        assert entry.rounds.first >= 4 and entry.per_round is None
        assert all(getattr(attack, "speedup", 1) <= 10 for attack in entry.attack)


@pytest.mark.parametrize("per_round", [2, 5, 12])
def test_every_built_in_chain_can_run(per_round):
    problem = problem_of(hunt({"mode": "defense"}, protocol={"per_round": per_round}))
    space, study = DefenseSpace(per_round, 1.0), Hunt(problem, None).study
    chains = [problem.candidate(space(study.ask()), 100).scenario.defense for _ in range(25)]
    assert len({tuple(stage.kind for stage in chain) for chain in chains}) >= 3


@pytest.mark.parametrize(
    ("search", "says"),
    [
        ({"space": {"attackers.0.clients.count": [3, 4]}}, "share of attackers"),
        ({"space": {"clients.count": [12, 6]}}, "share of attackers"),
        ({"space": {"attackers.0.knowledge": ["omniscient"]}}, "knowledge is `own`"),
        ({"space": {"attackers.0.schedule.0.attack": ["ipm"]}}, "knowledge is `own`"),
        ({"space": {"attackers.0.schedule.0.per_round": [1]}}, "at most 0"),
        ({"space": {"attackers.0.schedule.0.attack": ["fgsm"]}}, "no surrogate"),
        ({"space": {"defense.clip.bound": [5]}}, "`defense` stays"),
        ({"mode": "defense", "space": {SCALE: [5]}}, "`attackers` stays"),
        ({"space": {"evaluate.split": ["test"]}}, "can't be searched"),
        ({"space": {"train.lrr": {"low": 0, "high": 1}}}, "Did you mean 'lr'"),
        ({"space": {SCALE: {"low": 2, "high": 1}}}, "above `low`"),
        ({"seeds": [1]}, "no seed may stand twice"),
        ({"metric": "backdoor_accuracy"}, "no metric"),
    ],
)
def test_a_search_beyond_its_limits_is_refused_before_it_starts(search, says):
    with pytest.raises(fedray.InputError, match=f"^search.*{says}"):
        fedray.search(hunt(search), "out")
    assert not Path("out").exists()
