"""The exchange of logits."""

import numpy as np
import pytest
import torch
from support import attackers, set_up, simulate, tiny

import fedray
from fedray.exchanges.logits import Logits

GROUPS = [
    {"clients": {"ids": [1]}, "model": {"hidden": []}},
    {"clients": {"ids": [2]}, "model": {"hidden": [9, 7], "norm": "batch", "dropout": 0.1}},
]
FEDMD = tiny(
    exchange="logits",
    data={"kind": "digits", "public_fraction": 0.3},
    clients={"count": 4, "groups": GROUPS},
    train={"lr": 0.01},
    protocol="sync",
)
FEDBUFF = "protocol={kind: fedbuff, buffer: 3}"


def poisoned(attack, **entry):
    return FEDMD | {"attackers": attackers(attack, {"ids": [0]}, **entry)}


def test_only_logits_travel_and_the_consensus_is_their_mean():
    outcome = simulate(FEDMD, "evaluate.every=99")
    assert outcome.rounds.bytes_up.tolist() == [4 * 539 * 10 * 4] * 4
    assert outcome.rounds.bytes_down[0] == 0
    np.testing.assert_allclose(outcome.versions[3], np.mean(outcome.uploads(3), axis=0), atol=1e-5)


def test_stale_logits_count_for_less_but_do_not_shrink():
    outcome = simulate(FEDMD, FEDBUFF, "evaluate.every=99", "rounds=8")
    assert outcome.updates.staleness.max() > 0
    for round_, rows in outcome.updates.groupby("round"):
        expected = np.average(outcome.uploads(round_), axis=0, weights=(1 + rows.staleness) ** -0.5)
        np.testing.assert_allclose(outcome.versions[round_], expected, atol=1e-5)


@pytest.mark.parametrize("loss", ["mae", "mse", "kl"])
def test_losses_agree_with_torch(loss):
    outputs, target = torch.randn(2, 6, 4, generator=torch.Generator().manual_seed(0))
    softened = (outputs / 2).log_softmax(1), (target / 2).softmax(1)
    expected = {
        "mae": torch.nn.functional.l1_loss(outputs, target),
        "mse": torch.nn.functional.mse_loss(outputs, target),
        "kl": 4 * torch.nn.functional.kl_div(*softened, reduction="batchmean"),
    }
    found = Logits(loss=loss, temperature=2).distillation_loss(outputs, target).mean()
    torch.testing.assert_close(found, expected[loss])


@pytest.mark.parametrize("changes", [("exchange.loss=kl",), (FEDBUFF, "clients.drop_rate=0.2")])
def test_actors_checkpoints_and_evaluations_leave_no_trace(changes):
    scenario = poisoned("gma", rounds="2-")
    plain = simulate(scenario, *changes, "exchange.pretrain_epochs=1", "evaluate.every=99")
    more = "exchange.pretrain_epochs=1", "exchange.compare_alone=true"
    assert simulate(scenario, *changes, *more, actors=3, restart_every=1).bits == plain.bits


def test_metrics_are_those_of_the_honest_clients_stored_models():
    outcome = simulate(poisoned("gma"))
    own = [outcome.final[f"client_{client}_accuracy"] for client in (1, 2, 3)]
    assert "client_0_accuracy" not in outcome.final
    assert outcome.final["accuracy"] == pytest.approx(np.mean(own))
    assert outcome.final["worst_accuracy"] == min(own)
    stored, test = (
        outcome.simulation.exchange.result(),
        outcome.simulation.setup.task.splits["test"],
    )
    logits = test.inputs @ stored["client_1.0.weight"].T + stored["client_1.0.bias"]
    assert np.mean(logits.argmax(axis=1) == test.labels) == own[0]


def test_the_attacks_upload_what_the_paper_says():
    sma = simulate(poisoned({"kind": "sma", "mu": 10}), "rounds=1")
    weights = np.where(sma.updates.client == 0, -9, 1) / 4
    np.testing.assert_allclose(sma.versions[1], weights @ sma.uploads(1), atol=1e-4)
    gma = simulate(poisoned({"kind": "gma", "mu": 10}), "rounds=1")
    assert np.std(gma.versions[1] - np.mean(gma.uploads(1), axis=0)) == pytest.approx(2.5, rel=0.05)


@pytest.mark.parametrize(
    ("scenario", "says"),
    [
        (FEDMD | {"protocol": "fedasync"}, "mixes models"),
        (FEDMD | {"server": {"optimizer": "adam"}}, "no server optimizer"),
        (FEDMD | {"data": {"kind": "digits", "public_fraction": 0}}, "public rows"),
        (FEDMD | {"attackers": attackers("sma", {"count": 4})}, "honest clients"),
        (FEDMD | {"defense": ["softmax", "cronus"]}, "already did"),
        (FEDMD | {"exchange": "deltas"}, "share one model"),
        (tiny(attackers=attackers("sma")), "works on logits"),
        (tiny(defense=["softmax"]), "works on logits"),
    ],
)
def test_what_cannot_work_is_refused(scenario, says):
    with pytest.raises(fedray.InputError, match=says):
        set_up(scenario)
