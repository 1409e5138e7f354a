"""Keeping the model of the best round."""

import numpy as np
import pytest
from support import attackers, in_process, simulate, tiny
from support.tiny_transformers import text_scenario

import fedray

DATA = {"kind": "digits", "validation_fraction": 0.1}
LATE_ATTACK = attackers({"kind": "sign_flip", "scale": 30}, {"count": 6}, rounds="4-")
SCORES = ["accuracy", "balanced_accuracy", "loss"]


def spoiled(**changes):
    """It learns for three rounds, and is then ruined."""
    return tiny(data=DATA, rounds=7, train={"lr": 0.3}, attackers=LATE_ATTACK) | changes


@pytest.mark.parametrize("metric", ["accuracy", "loss"])
@pytest.mark.parametrize("protocol", ["sync", {"kind": "fedbuff", "buffer": 4, "concurrency": 4}])
def test_the_result_is_that_of_a_run_that_stops_at_the_best_round(metric, protocol):
    scenario = spoiled(protocol=protocol)
    curve = simulate(scenario | {"evaluate": {"split": "validation"}}).rounds[metric]
    best = 1 + (curve.idxmin() if metric == "loss" else curve.idxmax())
    kept = simulate(scenario | {"evaluate": {"keep_best": metric}})
    stopped, plain = simulate(scenario | {"rounds": int(best)}), simulate(scenario)
    assert 1 < best < 7 and kept.bits == stopped.bits != plain.bits
    chosen = {"best_round": best, f"validation_{metric}": curve[best - 1]}
    assert kept.final == stopped.final | chosen
    assert kept.rounds[SCORES].equals(plain.rounds[SCORES])
    np.testing.assert_array_equal(
        *(one.simulation.exchange.client_accuracies for one in (kept, stopped))
    )


@pytest.mark.parametrize(
    "changes",
    [{"exchange": "logits", "train": {"lr": 0.05}}, {"train": {"lr": 0.3, "algorithm": "ditto"}}],
)
def test_the_clients_own_models_are_those_of_that_round_too(changes):
    scenario = spoiled(**changes)
    keeping = scenario | {"evaluate": {"keep_best": "loss"}}
    kept = simulate(keeping)
    stopped = simulate(scenario | {"rounds": kept.final["best_round"]})
    assert kept.final["best_round"] < 7 and kept.bits == stopped.bits
    assert stopped.final.items() <= kept.final.items()
    again = simulate(keeping, actors=2, restart_every=2)
    assert (again.bits, again.final) == (kept.bits, kept.final)


def test_offsite_tuning_can_go_by_the_emulator_and_keeps_the_leaky_heads_best_epoch(zoo):
    exchange = {"kind": "offsite", "plugin_head": "also_leaky", "leaky_lr": 0.05, "leaky_epochs": 3}
    scenario = text_scenario(zoo, exchange=exchange, evaluate={"keep_best": "offsite_accuracy"})
    outcome = simulate(scenario, "data.validation_fraction=0.2")
    assert outcome.final["best_round"] == 1 + outcome.rounds.validation_offsite_accuracy.idxmax()
    assert outcome.final["leaky_plugin_accuracy"] > 0.8


def test_a_model_from_before_the_attack_is_no_ordinary_figure():
    run = in_process.run(spoiled(evaluate={"keep_best": "accuracy"}))
    assert run.final["best_round"] <= 3
    assert run.summary["caveat"] == "best round precedes the attack"


def test_an_extended_run_can_find_a_better_round():
    scenario = tiny(data=DATA, evaluate={"keep_best": "loss", "split": "validation"})
    short = fedray.run(scenario, "short", in_process=True)
    longer = fedray.resume("short", changes=["rounds=6"], in_process=True)
    straight = fedray.run(scenario | {"rounds": 6}, "straight", in_process=True)
    assert (short.final["best_round"], longer.final["best_round"]) == (4, 6)
    assert longer.final == straight.final and longer.records == straight.records


@pytest.mark.parametrize(
    ("data", "metric", "says"),
    [("digits", "loss", "no validation rows"), (DATA, "acuracy", "accuracy")],
)
def test_refusals(data, metric, says):
    with pytest.raises(fedray.InputError, match=f"evaluate.keep_best: .*{says}"):
        fedray.check(tiny(data=data, evaluate={"keep_best": metric}))
