"""The blockwise output layer against torch's cross-entropy in float64."""

import pytest
import torch
from torch import nn

from fedray.tasks.next_token.output_layer import BLOCK
from fedray.tasks.next_token.task import UNSCORED, Positions

WORDS = 2 * BLOCK + 77


def case(scale, bias=True):
    torch.manual_seed(0)
    head, states = nn.Linear(8, WORDS, bias=bias), (scale * torch.randn(3, 20, 8)).requires_grad_()
    labels = torch.randint(WORDS, (3, 20))
    labels[0] = head(states[0]).argmax(dim=1)
    labels[1, :6] = torch.tensor([0, BLOCK - 1, BLOCK, WORDS - 1, WORDS - 1, UNSCORED])
    return head, states, labels


@pytest.mark.parametrize("scale", [0.1, 3, 100])
@pytest.mark.parametrize("trains", ["all", "no bias", "frozen"])
def test_losses_gradients_and_hits(scale, trains):
    head, states, labels = case(scale, bias=trains != "no bias")
    head.requires_grad_(trains != "frozen")
    leaves = [states, *(one for one in head.parameters() if one.requires_grad)]
    wide = [None if one is None else one.double() for one in (states, head.weight, head.bias)]
    logits, targets = nn.functional.linear(*wide)[labels >= 0], labels[labels >= 0]
    expected = nn.functional.cross_entropy(logits, targets, reduction="none").float()
    found, factors = Positions(states, head).losses(labels), torch.rand(59)
    assert type(found.grad_fn).__name__ == "CrossEntropyBackward"
    close = {"atol": 1e-5 * max(1, scale), "rtol": 1e-4}
    torch.testing.assert_close(found, expected, **close)
    gradients = (torch.autograd.grad(losses, leaves, factors) for losses in (found, expected))
    torch.testing.assert_close(*gradients, **close)
    with torch.no_grad():
        total, correct, _ = Positions(states, head).scores(labels)
    assert total.item() == pytest.approx(expected.sum().item(), rel=1e-5)
    assert correct.equal(logits.argmax(dim=1) == targets) and correct[:20].all()


@torch.no_grad()
def test_of_equal_logits_only_the_first_is_right_and_nan_never_is():
    head, states = nn.Linear(8, WORDS, bias=False), torch.zeros(1, 4, 8)
    states[0, 3] = torch.nan
    total, correct, _ = Positions(states, head).scores(torch.tensor([[0, 1, BLOCK, 0]]))
    assert correct.tolist() == [True, False, False, False] and total.isnan()
