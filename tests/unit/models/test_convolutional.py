"""Convolutional networks."""

import pytest
import torch

from fedray.core.layout import Layout
from fedray.models.convolutional import Resnet18
from fedray.tasks.task import Task


@pytest.mark.parametrize(
    ("keys", "weights", "side"),
    [({}, 11_173_962, 4), ({"width": 32}, 2_797_610, 4), ({"stem": "imagenet"}, 11_181_642, 1)],
)
def test_the_three_resnet18s_have_their_known_sizes(keys, weights, side):
    task = Task({}, list("0123456789"), (3, 32, 32), image_shape=(3, 32, 32))
    model = Resnet18(norm="batch", **keys).build(task).eval()
    assert Layout.of(model).size == weights
    assert model[:-3](torch.zeros(1, 3, 32, 32)).shape[2:] == (side, side)
