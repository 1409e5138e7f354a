"""A run is a function of its scenario."""

import pandas as pd
import pytest
import support.models  # noqa: F401
from support import attackers, simulate, tiny

from fedray.engine import work_queue


def eventful(protocol, model):
    """Stateful clients, a stateful stage and server, noise, drops and an attack window."""
    return tiny(
        rounds=9,
        model=model,
        clients={"count": 14, "partition": "dirichlet", "drop_rate": 0.1},
        train={
            "momentum": 0.9,
            "keep_optimizer": True,
            "path": "stacked" if model == "test_cnn" else "auto",
        },
        protocol=protocol,
        server={"optimizer": "adam"},
        attackers=attackers(["label_flip", "gaussian"], rounds="3-7"),
        defense=[
            "clip",
            {"kind": "noise", "sigma": 0.001},
            {"kind": "centered_clipping", "tau": 0.05},
        ],
    )


@pytest.mark.parametrize(
    ("protocol", "model"),
    [
        ("sync", {"dropout": 0.2}),
        ("fedasync", {"dropout": 0.2}),
        ("fedbuff", {"dropout": 0.2}),
        ("fedbuff", {"norm": "batch", "dropout": 0.2}),
        ("fedbuff", "test_cnn"),
        ("sync", "test_noisy"),
    ],
)
def test_actors_and_checkpoints_leave_no_trace(protocol, model):
    plain = simulate(eventful(protocol, model))
    disturbed = simulate(eventful(protocol, model), actors=3, restart_every=2)
    assert disturbed.bits == plain.bits
    pd.testing.assert_frame_equal(disturbed.updates, plain.updates, check_exact=True)
    pd.testing.assert_frame_equal(disturbed.rounds, plain.rounds, check_exact=True)


@pytest.mark.parametrize("change", ["seed=1", "train.keep_optimizer=false"])
def test_what_should_matter_does(change):
    scenario = eventful("fedbuff", {"hidden": [8]})
    assert simulate(scenario, change).bits != simulate(scenario).bits


def test_the_byte_budget_limits_what_is_computed_ahead_and_nothing_else(monkeypatch):
    scenario = eventful("fedbuff", {"hidden": [8], "norm": "batch"})
    roomy = simulate(scenario)
    monkeypatch.setattr(work_queue, "COMPUTE_AHEAD_BYTES", 1)
    tight = simulate(scenario)
    assert tight.bits == roomy.bits
    assert len(tight.simulation.workers.log) == len(tight.updates)


@pytest.mark.parametrize("protocol", ["sync", "fedbuff"])
def test_a_clean_run_is_the_attacked_runs_twin_until_the_attack(protocol):
    eager = {"latency": {"kind": "constant", "seconds": 1}, "train": {"lr": 1}}
    groups = attackers("sign_flip", group=eager, rounds="5-")
    clean = simulate(tiny(rounds=8, protocol=protocol))
    attacked = simulate(tiny(rounds=8, protocol=protocol, attackers=groups))
    assert attacked.versions[4].tobytes() == clean.versions[4].tobytes()
    assert attacked.bits != clean.bits
