"""FedProx as a client algorithm. The trainers' tests check its formula."""

import pytest
from support import set_up, simulate, tiny

import fedray

FEDPROX = {"algorithm": {"kind": "fedprox", "mu": 0.5}}


@pytest.mark.parametrize("path", ["stacked", "one_by_one"])
@pytest.mark.parametrize("protocol", ["sync", "fedasync"])
def test_prox_mu_is_short_for_the_algorithm(protocol, path):
    def bits(train):
        return simulate(tiny(protocol=protocol, train=train | {"path": path})).bits

    assert bits(FEDPROX) == bits({"prox_mu": 0.5}) != bits({})


@pytest.mark.parametrize("protocol", ["sync", "fedasync"])
def test_a_group_can_have_its_own_algorithm(protocol):
    def bits(train):
        clients = {"count": 12, "groups": [{"clients": {"count": 9}, "train": train}]}
        return simulate(tiny(protocol=protocol, clients=clients)).bits

    assert bits(FEDPROX) == bits({"prox_mu": 0.5}) != bits({})


def test_both_together_are_refused():
    with pytest.raises(fedray.InputError, match=r"train\.prox_mu: stands for an `algorithm`"):
        set_up(tiny(train=FEDPROX | {"prox_mu": 0.1}))
