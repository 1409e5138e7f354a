"""BatchNorm's statistics and other buffers: how they travel, and how a defense combines them."""

import numpy as np
import pytest
import torch
from support import attackers, set_up, simulate, tiny
from torch import nn

import fedray
from fedray.core.layout import Layout
from fedray.extend import Attack, Model
from fedray.policies.defenses.buffers import robust_buffers

STATISTICS = 2 * 12


def normed(**changes):
    return tiny(model={"hidden": [12], "norm": "batch"}) | changes


@pytest.mark.parametrize(
    ("defense", "setting", "combine"),
    [([], "robust", np.mean), (["oracle"], "robust", np.median), (["oracle"], "mean", np.mean)],
)
def test_only_accepted_clients_count(defense, setting, combine):
    # The attackers are the majority, which a filter that judges single updates can withstand.
    groups = attackers("label_flip", {"count": 4}, {"train": {"lr": 5}}, per_round=4)
    server = {"optimizer": "adam", "weights": "equal", "buffers": setting}
    scenario = normed(rounds=1, protocol={"per_round": 7}, server=server, attackers=groups)
    outcome = simulate(scenario | {"defense": defense})
    kept = np.array(outcome.uploads(1))[outcome.updates.rejected_by.isna(), -STATISTICS:]
    assert len(kept) == (3 if defense else 7)
    np.testing.assert_allclose(outcome.versions[1][-STATISTICS:], combine(kept, 0), rtol=1e-5)


def test_a_lone_accepted_client_moves_the_buffers_only_as_far_as_its_peers():
    peers = {client: torch.tensor([value]) for client, value in enumerate([2.0, 3, 4, 6, 900])}

    def moved(current, chosen):
        return robust_buffers(torch.tensor([current]), {chosen: peers[chosen]}, peers, {}, 5)[0]

    # The median is 4 and the median absolute deviation 2, so the usual range is -2 to 10.
    assert [moved(1.0, 0), moved(1.0, 4), moved(50.0, 4), moved(950.0, 4)] == [2, 10, 50, 900]


def test_one_round_that_is_half_attackers_does_not_move_the_buffers_far():
    current, earlier = torch.tensor([1.0]), {}
    for first in (0, 10, 20):
        values = [1 + client / 100 for client in range(10)]
        values[5:] = [1e4] * 5 if first == 20 else values[5:]
        sent = {first + place: torch.tensor([value]) for place, value in enumerate(values)}
        current, earlier = robust_buffers(current, sent, sent, earlier, 100)
    assert 1 < current < 1.2


class NegativeVariance(Attack):
    kind: str = "test_negative_variance"

    def steer(self, trainee, view):
        trainee.model[1].running_var.fill_(-1e6)
        return super().steer(trainee, view)


@pytest.mark.parametrize("defense", [[], ["median"]])
def test_no_variance_becomes_negative(defense):
    everyone = attackers("test_negative_variance", {"fraction": 1})
    outcome = simulate(normed(attackers=everyone, defense=defense))
    assert (outcome.simulation.exchange.result()["1.running_var"] == 0).all()


class Centred(nn.Module):
    """Subtracts a moving mean, which it keeps in one of the ways that people do."""

    def __init__(self, way):
        super().__init__()
        self.way = way
        self.register_buffer("mask", torch.tensor([0.0, -torch.inf]))
        self.register_buffer("steps", torch.tensor(0))
        if way == "frozen":
            self.mean = nn.Parameter(torch.zeros(64), requires_grad=False)
        else:
            first = None if way == "unset" else torch.zeros(64)
            self.register_buffer("mean", first, persistent=way != "transient")

    def forward(self, inputs):
        self.steps = self.steps + 1
        if self.mean is None:
            self.mean = inputs.mean(0)
        if self.training and self.way == "replaced":
            self.mean = self.mean.lerp(inputs.mean(0), 0.1)
        elif self.training:
            self.mean.data.lerp_(inputs.mean(0), 0.1)
        return (inputs - self.mean) * (1 + 1e-3 * self.steps)


class Buffered(Model):
    kind: str = "test_buffered"
    way: str

    def build(self, task):
        first = {
            "spectral": lambda: nn.utils.spectral_norm(nn.Linear(64, 64)),
            "parametrized": lambda: nn.utils.parametrizations.spectral_norm(nn.Linear(64, 64)),
            "static": lambda: nn.BatchNorm1d(64, track_running_stats=False),
            "lazy": lambda: nn.Sequential(nn.LazyLinear(64), nn.LazyBatchNorm1d()),
        }.get(self.way, lambda: Centred(self.way))()
        return nn.Sequential(first, nn.ReLU(), nn.Linear(64, 10))


def buffered(way):
    # Each client has 33 rows, so its last batch has one.
    data, model = {"kind": "digits", "max_train_rows": 330}, {"kind": "test_buffered", "way": way}
    train = {"lr": 0.2, "epochs": 2}
    return {"data": data, "model": model, "rounds": 15, "clients": {"count": 10}, "train": train}


@pytest.mark.parametrize(
    ("way", "travels"),
    [
        *(("spectral", 128), ("parametrized", 128), ("static", 0), ("lazy", 128)),
        *(("in place", 64), ("replaced", 64), ("frozen", 64), ("transient", 64), ("unset", 0)),
    ],
)
def test_every_buffer_travels_or_is_reset(way, travels):
    plain, disturbed = simulate(buffered(way)), simulate(buffered(way), actors=3, restart_every=4)
    assert Layout.of(plain.simulation.exchange.model).buffers == travels
    assert (plain.bits, plain.final) == (disturbed.bits, disturbed.final)
    assert plain.final["accuracy"] > 0.7


@pytest.mark.parametrize("exchange", ["deltas", "logits"])
@pytest.mark.parametrize(
    "change", ["train.batch_size=1", "data={kind: digits, max_train_rows: 12}"]
)
def test_batch_norm_on_single_rows_is_refused(exchange, change):
    with pytest.raises(fedray.InputError, match="BatchNorm needs two rows"):
        set_up(normed(exchange=exchange), change)


def test_a_client_with_one_row_still_trains():
    outcome = simulate(normed(), "data={kind: digits, max_train_rows: 14}")
    assert (outcome.updates.norm > 0).all() and (outcome.updates.loss > 0).all()
