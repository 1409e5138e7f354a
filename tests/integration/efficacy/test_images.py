"""Convolutional networks learn."""

from support import simulate, tiny


def test_resnet18_learns():
    scenario = tiny(model={"kind": "resnet18", "width": 8}, rounds=3, protocol={"per_round": 1})
    outcome = simulate(scenario, "clients.count=2", "train={optimizer: adam, lr: 0.002}")
    assert outcome.final["accuracy"] > 0.6
