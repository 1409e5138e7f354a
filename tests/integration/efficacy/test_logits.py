"""Clients gain from exchanging logits."""

from support import simulate


def test_three_architectures_learn_and_gain_from_each_other():
    final = simulate("examples/three-architectures", "sweep=null", "rounds=6").final
    assert final["accuracy"] > 0.8 and final["accuracy_gain"] > 0.03
