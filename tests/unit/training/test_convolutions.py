"""Users' convolutional networks give the same with the faster kernels, or don't get them."""

from contextlib import nullcontext
from copy import deepcopy

import numpy as np
import pytest
import torch
from support import set_up, tiny
from torch import nn
from torch.nn import functional

from fedray.core.layout import flatten
from fedray.core.streams import stream
from fedray.training.convolutions import ChannelsLast, kernels_for
from fedray.training.job import TrainingContext, TrainingJob
from fedray.training.sequential import SequentialTrainer
from fedray.training.settings import Train
from fedray.training.steering import Steering


def changed_through_a_view(x):
    x = functional.max_pool2d(x, 2) * 1
    x.view(-1)[::3] = 0
    return x


def changed_before_the_pooling(x):
    active = x.relu()
    x.mul_(-1)
    return functional.max_pool2d(active, 2)


def read_in_the_order_of_memory(x):
    x = functional.max_pool2d(x, 2)
    return x.as_strided((len(x), 96), (96, 1))


MIDDLES = {
    "layers": nn.Sequential(nn.BatchNorm2d(6), nn.ReLU(), nn.MaxPool2d(2), nn.Dropout(0.3)),
    "in place": nn.Sequential(nn.ReLU(inplace=True), nn.Dropout2d(0.2), nn.MaxPool2d((2, 2))),
    "a remainder": lambda x: functional.max_pool2d(torch.relu(x), 3),
    "overlapping": lambda x: functional.max_pool2d(x.relu(), 3, 2, 1),
    "rounded up": lambda x: functional.max_pool2d(x.relu(), 3, ceil_mode=True),
    "indices": lambda x: functional.max_unpool2d(
        *functional.max_pool2d(functional.max_pool2d(x, 2), 2, return_indices=True), 2
    ),
    "used twice": lambda x: functional.max_pool2d(y := x.relu(), 2) + y[..., ::2, ::2],
    "a view": changed_through_a_view,
    "changed": changed_before_the_pooling,
}


class Network(nn.Module):
    def __init__(self, middle):
        super().__init__()
        self.first, self.middle, self.last = (
            nn.Conv2d(1, 6, 3, padding=1),
            middle,
            nn.LazyLinear(10),
        )
        self(torch.zeros(2, 64))

    def forward(self, x):
        x = self.middle(self.first(x.view(-1, 1, 8, 8)))
        return self.last(x.view(len(x), -1))


@pytest.fixture(scope="module")
def task():
    return set_up(tiny()).task


@pytest.mark.parametrize("name", MIDDLES)
def test_outputs_and_gradients_are_torchs_own(name, task):
    network, found = Network(MIDDLES[name]), []
    assert kernels_for(network, task) == (ChannelsLast, ChannelsLast)
    inputs = torch.randn(9, 64, generator=torch.Generator().manual_seed(0))
    for kernels in (nullcontext, ChannelsLast):
        torch.manual_seed(0)
        own = deepcopy(network)
        with kernels():
            loss = own(inputs).square().mean()
            with torch.no_grad():
                outputs = own.eval()(torch.cat([inputs, inputs[:1] * torch.nan]))
        found.append([outputs, *torch.autograd.grad(loss, [*own.parameters()])])
    torch.testing.assert_close(*found, equal_nan=True)


def test_a_network_that_relies_on_the_layout_keeps_it(task):
    assert kernels_for(Network(read_in_the_order_of_memory), task) == (nullcontext, nullcontext)


def test_an_attacks_hook_gets_gradients_in_the_usual_layout(task):
    class Flattening(Steering):
        def gradients(self, gradients):
            return [gradient.view(-1).flip(0).view_as(gradient) for gradient in gradients]

    network = Network(nn.Sequential(nn.Conv2d(6, 4, 3), nn.MaxPool2d(2)))
    context = TrainingContext(Train(), task.splits["train"], task.loss, 40)
    job = TrainingJob(
        flatten(network), np.arange(40), stream(0, ""), steer=lambda _: [Flattening()]
    )
    trainer = SequentialTrainer(network, task)
    trainer.train([job], context, changes=True)
    assert trainer.kernels.training is ChannelsLast and job.trained.norm() > 0
