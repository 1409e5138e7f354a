"""A payload's named parts, and the traffic that they make."""

import pytest
import torch
from support import simulate, tiny

from fedray.core.payload import Payload


def test_parts_lie_end_to_end_along_the_last_axis():
    parts = Payload({"weights": 3, "buffers": 1}).split(torch.arange(8).view(2, 4))
    assert parts["weights"].tolist() == [[0, 1, 2], [4, 5, 6]]
    assert parts["buffers"].tolist() == [[3], [7]]


@pytest.mark.parametrize(
    ("changes", "sizes"),
    [
        ({}, {"weights": 65 * 12 + 13 * 10}),
        ({"model": {"hidden": [12], "norm": "batch"}}, {"weights": 910 + 24, "buffers": 24}),
        (
            {"exchange": "logits", "data": {"kind": "digits", "public_fraction": 0.3}},
            {"logits": 539 * 10},
        ),
    ],
    ids=["weights", "buffers", "logits"],
)
def test_every_part_counts_in_the_traffic(changes, sizes):
    outcome = simulate(tiny(rounds=2, **changes))
    assert outcome.simulation.setup.plan.payload.sizes == sizes
    last = outcome.rounds.iloc[-1]
    assert last.bytes_up == last.bytes_down == 6 * 4 * sum(sizes.values())
