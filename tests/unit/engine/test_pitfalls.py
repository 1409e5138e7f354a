"""Faults that users of other simulators have reported."""

import numpy as np
import pytest
import support.models  # noqa: F401
import torch
from support import attackers, set_up, simulate, tiny

import fedray
from fedray.policies.attacks.base import Attack


class Broken(Attack):
    kind: str = "test_broken"
    value: str = "nan"

    def rewrite(self, update, view):
        return torch.cat([update[:-1], torch.tensor([float(self.value)])])


@pytest.mark.parametrize(
    "change", ["server.optimizer=adam", "defense=[{kind: noise, std: 0.3}]", "protocol=fedbuff"]
)
def test_batch_norm_statistics_stay_sound(change):
    outcome = simulate(tiny(rounds=12, model={"norm": "batch"}), change)
    tensors = outcome.simulation.exchange.result()
    assert all(np.isfinite(tensor).all() for tensor in tensors.values())
    assert (tensors["1.running_var"] >= 0).all()
    assert tensors["1.num_batches_tracked"].dtype == np.int64


@pytest.mark.parametrize("defense", ["clip", "centered_clipping", "krum"])
def test_zero_updates_divide_by_nothing(defense):
    matched = attackers({"kind": "gaussian", "match_norm": True})
    outcome = simulate(tiny(train={"lr": 0}, defense=[defense], attackers=matched))
    assert outcome.simulation.diverged is None
    np.testing.assert_array_equal(outcome.versions[-1], outcome.versions[0])


@pytest.mark.parametrize("value", ["nan", "inf"])
@pytest.mark.parametrize("protocol", ["sync", "fedbuff", "fedasync"])
def test_a_non_finite_upload_is_rejected_and_the_run_goes_on(protocol, value):
    broken = attackers({"kind": "test_broken", "value": value})
    outcome = simulate(tiny(rounds=15, protocol=protocol, attackers=broken))
    updates = outcome.updates
    assert len(outcome.rounds) == 15 and np.isfinite(outcome.versions[-1]).all()
    assert updates.attack.notna().any()
    assert ((updates.rejected_by == "non_finite") == updates.attack.notna()).all()


@pytest.mark.parametrize("protocol", ["sync", "fedbuff", "fedasync"])
def test_only_non_finite_uploads_end_the_run_with_the_last_good_model(protocol):
    broken = attackers("test_broken", {"fraction": 1}, rounds="3-")
    outcome = simulate(tiny(rounds=500, protocol=protocol, attackers=broken))
    assert outcome.simulation.diverged == "every update is non-finite"
    assert np.isfinite(outcome.versions[-1]).all() and len(outcome.rounds) < 500


def test_a_model_that_would_overflow_ends_the_run():
    outcome = simulate(tiny(server={"lr": 1e38}, train={"lr": 100}))
    assert outcome.simulation.diverged == "the model would no longer be finite"
    assert np.isfinite(outcome.versions[-1]).all()


def test_krum_with_too_few_updates_is_refused():
    with pytest.raises(fedray.InputError, match=r"n >= 2f\+3"):
        set_up(tiny(protocol={"per_round": 3}, defense=[{"kind": "krum", "f": 5}]))


@pytest.mark.parametrize("seed", range(10))
def test_tiny_updates_beside_a_huge_one(seed):
    rows = 1e-5 * (1 + 0.1 * torch.randn(9, 500, generator=torch.Generator().manual_seed(seed)))
    rows[2] *= -1
    rows[6] = 1e30
    result = fedray.defend(rows, [{"kind": "multi_krum", "f": 2}])
    assert (~result.accepted).nonzero().flatten().tolist() == [2, 6]
    clipped = fedray.defend(rows[6:7], ["clip"]).aggregate
    assert clipped.norm().item() == pytest.approx(1)


@pytest.mark.parametrize("count", [2, 700, 1438])
def test_dirichlet_with_tiny_alpha(count):
    clients = {"count": count, "partition": {"kind": "dirichlet", "alpha": 1e-4}}
    population = set_up(tiny(clients=clients, protocol="sync")).population
    assert sorted(population.rows) == list(range(1438))
    assert population.sizes.min() >= 1


def test_a_run_far_beyond_the_machines_memory_is_refused():
    with pytest.raises(fedray.InputError, match="GiB of memory"):
        fedray.check(tiny(model={"hidden": [999]}, protocol={"kind": "fedbuff", "buffer": 10**9}))


def test_a_buffer_larger_than_the_concurrency_runs():
    protocol = {"kind": "fedbuff", "concurrency": 1, "buffer": 30}
    assert simulate(tiny(rounds=2, protocol=protocol)).rounds.updates.tolist() == [30, 30]


@pytest.mark.parametrize("change", ["protocol.concurrency=13", "clients.drop_rate=1"])
def test_a_run_with_no_client_to_ask_is_refused(change):
    with pytest.raises(fedray.InputError, match=change.split("=")[0]):
        set_up(tiny(protocol="fedbuff"), change)


def test_tied_bfloat16_weights_travel_once_and_learn():
    outcome = simulate(tiny(model="test_tied", rounds=10, train={"lr": 0.3}))
    assert outcome.rounds.bytes_up[0] == 6 * 4 * (64 * 64 + 650)
    assert list(outcome.simulation.exchange.result()) == ["0.weight", "3.weight", "3.bias"]
    assert outcome.final["accuracy"] > 0.7
