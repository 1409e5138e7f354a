"""Client algorithms against cases that are worked by hand.

The model is one weight w, which starts at 0, and a row with the input x has the loss (w - x)^2 / 2.
So a client's gradient is w minus the mean of its inputs.
"""

from pathlib import Path

import numpy as np
import pytest
from support import attackers, set_up, simulate, tiny

import fedray

LINE = """
import numpy as np, torch

class Point(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.w = torch.nn.Parameter(torch.zeros(1))

    def forward(self, x):
        return (self.w - x).expand(-1, 2)

def loss(outputs, labels):
    return outputs[:, 0] ** 2 / 2

def load(optima, sizes):
    x = np.repeat(optima, sizes).astype("f")[:, None]
    test = np.array([[7.0], [8.0]]), [0, 1]
    owners = np.repeat(range(len(sizes)), sizes)
    return {"train": (x, np.arange(len(x)) % 2), "test": test, "owners": owners}
"""


def line(algorithm, optima, sizes, rounds=3, train=None, **changes):
    Path("line.py").write_text(LINE)
    arguments = {"optima": optima, "sizes": sizes}
    return {
        "rounds": rounds,
        "data": {"kind": "python", "target": "line.py:load", "args": arguments},
        "model": {"kind": "python", "target": "line.py:Point"},
        "clients": {"partition": {"kind": "by", "column": "owners"}},
        "train": {"lr": 0.5, "batch_size": 1, "loss": "line.py:loss", "algorithm": algorithm}
        | (train or {}),
    } | changes


def test_scaffold_by_hand():
    """Two steps at the rate 1/2 towards t take w to w/4 + 3t/4, with t = optimum + c_i - c.

    Round 1: u = (3, -3/2), so c_i = (-3, 3/2), c = -3/4 and w = 3/4.
    Round 2: t = (7/4, 1/4), u = (3/4, -3/8), so c_i = (-3, 21/8), c = -3/16 and w = 15/16.
    """
    outcome = simulate(line("scaffold", [4, -2], [2, 2], rounds=2))
    np.testing.assert_allclose(outcome.versions, [[0, 0], [3 / 4, -3 / 4], [15 / 16, -3 / 16]])
    assert sorted(row[0] for row in outcome.uploads(2)) == [-3 / 8, 3 / 4]
    assert set(outcome.rounds.bytes_up) == set(outcome.rounds.bytes_down) == {2 * 2 * 4}


def test_scaffold_with_some_clients_a_round_follows_the_papers_algorithm():
    optima, sizes = np.array([4.0, -2, 1, 9, 0]), np.array([2, 3, 1, 4, 2])
    scenario = line("scaffold", optima, sizes, rounds=12, protocol={"per_round": 2})
    outcome = simulate(scenario | {"server": {"weights": "equal"}})
    w, c, own = 0.0, 0.0, np.zeros(5)
    for round_, clients in outcome.updates.groupby("round").client:
        ends, changes = [], []
        for i in clients:
            y = w
            for _ in range(sizes[i]):
                y -= 0.5 * (y - optima[i] - own[i] + c)
            changes.append(-c + (w - y) / (sizes[i] * 0.5))
            own[i] += changes[-1]
            ends.append(y)
        w, c = np.mean(ends), c + sum(changes) / 5
        np.testing.assert_allclose(outcome.versions[round_], [w, c], atol=1e-5)


@pytest.mark.parametrize("defense", ["median", "multi_krum", "trimmed_mean"])
def test_an_attack_gets_round_no_defense_through_scaffolds_variates(defense):
    attack = attackers({"kind": "sign_flip", "scale": 1e6}, {"ids": [0]})
    scenario = line("scaffold", [1, 1, 2, 2, 3, 3, 2], [2] * 7, rounds=30, attackers=attack)
    w, c = simulate(scenario | {"defense": [defense]}).versions[-1]
    assert 1 <= w <= 3 and abs(c) < 0.01
    assert abs(simulate(scenario | {"rounds": 2}).versions[-1][1]) > 1e4


@pytest.mark.parametrize(
    ("momentum", "expected"),
    [
        # u = (4 x 1/2, -2 x 7/8), a = (1, 3), p = (1/4, 3/4): (5/2) x (1/2 - 7/16).
        (0, 5 / 32),
        # The second client moves by -1, -1 and -1/2, and a = (1, 1 + 3/2 + 7/4).
        (0.5, (1 / 4 + 3 / 4 * 17 / 4) * (1 / 4 * 2 - 3 / 4 * 2.5 / (17 / 4))),
    ],
)
def test_fednova_by_hand(momentum, expected):
    scenario = line("fednova", [4, -2], [1, 3], rounds=1, train={"momentum": momentum})
    assert simulate(scenario).versions[1] == pytest.approx([expected], rel=1e-5)


def test_fednova_with_equal_steps_is_fedavg():
    scenario = tiny(clients={"count": 12, "partition": "dirichlet"}, train={"max_steps": 1})
    assert simulate(scenario, "train.algorithm=fednova").bits == simulate(scenario).bits


def test_worker_momentum_by_hand():
    """m = -2, and w = 1. Then g = -3, m = -5/2 and w = 9/4. Each job takes one of its 3 steps."""
    outcome = simulate(line({"kind": "worker_momentum", "beta": 0.5}, [4], [3], rounds=2))
    np.testing.assert_allclose(outcome.versions, [[0], [1], [9 / 4]])


def test_ditto_by_hand():
    """v = (2, -1) and w = 1/2. Then v -= (v - optimum + v - 1/2) / 2 gives (9/4, -3/4)."""
    outcome = simulate(line("ditto", [4, -2], [1, 1], rounds=2))
    states = outcome.simulation.scheduler.states
    assert [float(states[client]["personal"][0]) for client in (0, 1)] == [9 / 4, -3 / 4]
    assert set(outcome.rounds.bytes_up) == {2 * 4}


def test_dittos_own_models_outlast_an_attack_and_leave_the_global_one_as_it_is():
    scenario = tiny(rounds=15, clients={"count": 8, "partition": "shards"}, train={"lr": 0.2})
    scenario |= {"attackers": attackers({"kind": "gaussian", "sigma": 1}, {"count": 2})}
    ditto = simulate(scenario, "train.algorithm={kind: ditto, mu: 0.01}")
    assert ditto.bits == simulate(scenario).bits
    assert ditto.final["personal_accuracy"] > 0.85 > 0.6 > ditto.final["accuracy"]
    assert 0 < ditto.final["personal_spread"] < 0.2


@pytest.mark.parametrize(
    "protocol", ["sync", "fedasync", {"kind": "fedbuff", "buffer": 4}], ids=str
)
@pytest.mark.parametrize("algorithm", ["scaffold", "fednova", "worker_momentum", "ditto"])
def test_the_same_bits_on_several_actors_and_from_checkpoints(algorithm, protocol):
    scenario = tiny(rounds=8, protocol=protocol, train={"algorithm": algorithm})
    scenario |= {"model": {"hidden": [6], "norm": "batch"}, "defense": ["clip", "noise"]}
    scenario |= {"clients": {"count": 6, "partition": "dirichlet", "drop_rate": 0.2}}
    scenario |= {"attackers": attackers("sign_flip", {"count": 1}, rounds="3-5")}
    straight, other = simulate(scenario), simulate(scenario, actors=3, restart_every=3)
    assert straight.bits == other.bits and straight.final == other.final


@pytest.mark.parametrize(
    ("changes", "says"),
    [
        (["train={algorithm: scaffold, momentum: 0.9}"], "train.algorithm: scaffold's formula"),
        (["train={algorithm: fednova, optimizer: adam}"], "train.algorithm: fednova's formula"),
        (["train.algorithm=ditto", "exchange=logits"], "no global model"),
        (
            ["clients.groups=[{clients: {count: 2}, train: {algorithm: scaffold}}]"],
            "can't be scaffold beside fedavg",
        ),
    ],
)
def test_what_an_algorithm_cannot_do_is_refused(changes, says):
    with pytest.raises(fedray.InputError, match=says):
        set_up(tiny(), *changes)


def test_an_attacker_may_train_plainly_under_scaffold():
    group = {"train": {"algorithm": "fedavg"}}
    scenario = tiny(train={"algorithm": "scaffold"}, attackers=attackers("label_flip", group=group))
    assert simulate(scenario).bits == simulate(scenario, actors=2).bits
