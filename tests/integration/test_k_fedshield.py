"""Whole runs of k-FedShield and FedRBN on drawn scans."""

import numpy as np
import pytest
import torch
from support import attackers, set_up, simulate
from support.phantoms import cardiac_scenario

import fedray
from fedray import launch
from fedray.config.reading import read_document
from fedray.config.writing import plain
from fedray.core.layout import local_tensors
from fedray.runs.key import run_key

DPS = {"kind": "dps"}
LEVEL = {"kind": "k_fedshield", "threshold": 3}


def test_until_a_client_is_flagged_dps_is_the_u_net(hearts):
    dps, unet = (simulate(cardiac_scenario(hearts, model)) for model in (DPS, {}))
    np.testing.assert_array_equal(dps.versions[-1], unet.versions[-1])


def test_a_stored_scenario_from_before_the_segmenter_could_be_chosen_keeps_its_network(hearts):
    literal = set_up(cardiac_scenario(hearts, DPS | {"segmenter": "features"}))
    stored = plain(literal.scenario)
    del stored["model"]["segmenter"], stored["model"]["norm"]
    assert run_key(launch.set_up_again(*read_document(stored))) == run_key(literal)


@pytest.mark.parametrize("segmenter", ["image", "features"])
def test_the_purifier_stays_on_its_client_and_acts_once_flagged(hearts, segmenter):
    def run(purify):
        groups = attackers("label_flip", {"ids": [2]})
        model = DPS | {"purify": purify, "segmenter": segmenter}
        return simulate(
            cardiac_scenario(hearts, model, rounds=5, attackers=groups, defense=[LEVEL])
        )

    outcome, raw = run(2), run(0)
    simulation = outcome.simulation
    assert not any("purifier" in name for name in simulation.exchange.layout.shapes)
    own = [state["local"] for state in simulation.scheduler.states.values()]
    assert len(own[0]) == sum(map(torch.numel, local_tensors(simulation.exchange.model)))
    flagged = set(outcome.updates.dropna(subset="rejected_by").query("round < 5").client)
    assert len({local.tobytes() for local in own}) == (
        4 if segmenter == "features" else 1 + len(flagged)
    )
    first = outcome.updates.dropna(subset="rejected_by").iloc[0]
    differs = outcome.updates[outcome.updates.norm != raw.updates.norm].iloc[0]
    assert differs["round"] == first["round"] + 1


@pytest.mark.parametrize(
    ("model", "defense"),
    [(DPS, LEVEL | {"threshold": 0.5}), ({"norm": "dual"}, {"kind": "fedrbn", "steps": 1})],
)
def test_feedback_repeats_on_any_number_of_actors_and_across_checkpoints(hearts, model, defense):
    run = cardiac_scenario(
        hearts, model, rounds=5, defense=[defense], attackers=attackers("pgd", {"count": 1})
    )
    run |= {"protocol": {"kind": "fedbuff", "buffer": 4}, "surrogate": {"rounds": 1}}
    outcome = simulate(run)
    assert any(upload.job.feedback for upload in outcome.simulation.workers.log)
    again = simulate(run, actors=2, restart_every=1)
    assert outcome.bits == again.bits and outcome.final == again.final


def test_the_report_shows_clean_poisoned_and_purified_slices(hearts):
    groups = attackers("fgsm", {"count": 1})
    run = fedray.run(
        cardiac_scenario(hearts, DPS, attackers=groups, defense=["k_fedshield"]), "out"
    )
    fedray.report("out")
    drawn = (run.path / "report/slices.svg").read_text()
    assert all(f">{name}<" in drawn for name in ("held out", "clean", "poisoned", "purified"))
    assert {"surrogate_dice_purified", "purified_distance"} < run.final.keys()
    assert "dice" in (run.path / "report/metrics.svg").read_text()
