"""A large output layer and its cross-entropy on a CPU, a block of the vocabulary at a time.

A block of logits stays in the cache from its matrix product to its exponential, where all logits at
once would cross the memory bus eight times in a training step.
"""

from math import e, log2
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

BLOCK = 2048
SMALLEST_EXPONENT = -30.0
"""A smaller term adds nothing to a float32 sum, and its products could be slow denormal numbers."""


class Softmax(NamedTuple):
    losses: Tensor
    correct: Tensor
    """Whether the target has the first of the largest logits."""
    exponentials: list[Tensor]
    """Each block's, if they were kept."""
    factors: Tensor
    """[blocks, positions]: what turns those into probabilities."""


def if_large(head: object, states: Tensor) -> tuple[Tensor, Tensor | None] | None:
    """The weight and bias of a head that is worth computing in blocks."""
    if states.is_cpu and type(head) is nn.Linear and head.out_features > BLOCK:
        return head.weight, head.bias
    return None


def softmax(
    states: Tensor, weight: Tensor, bias: Tensor | None, targets: Tensor, keep: bool = False
) -> Softmax:
    homes, offsets = targets // BLOCK, targets % BLOCK
    picked, first = states.new_empty(len(states)), torch.empty_like(targets)
    tops, sums, kept = [], [], []
    for block, part in enumerate(weight.split(BLOCK)):
        logits = states @ part.T
        if bias is not None:
            logits += bias[block * BLOCK : (block + 1) * BLOCK]
        rows = (homes == block).nonzero()[:, 0]
        picked[rows] = logits[rows, offsets[rows]]
        if not keep:
            first[rows] = logits[rows].argmax(dim=1)
        tops.append(logits.amax(dim=1))
        sums.append(_exp_(logits.sub_(tops[-1][:, None])).sum(dim=1))
        kept += [logits] * keep
    top, best = torch.stack(tops).max(dim=0)
    scales = _exp_(torch.stack(tops) - top)
    total = (scales * torch.stack(sums)).sum(dim=0)
    correct = (best == homes) & (first == offsets) & ~top.isnan()
    return Softmax(total.log() + (top - picked), correct, kept, scales / total)


def _exp_(exponents: Tensor) -> Tensor:
    """In place. On AMD's processors, torch's `exp2` is three times as fast as its `exp`."""
    return exponents.clamp_min_(SMALLEST_EXPONENT).mul_(log2(e)).exp2_()


class CrossEntropy(torch.autograd.Function):
    """One loss a position, from the states that enter the layer."""

    @staticmethod
    def forward(
        context: Any, states: Tensor, weight: Tensor, bias: Tensor | None, targets: Tensor
    ) -> Tensor:
        found = softmax(states, weight, bias, targets, keep=True)
        context.save_for_backward(states, weight, targets, found.factors, *found.exponentials)
        return found.losses

    @staticmethod
    @once_differentiable
    def backward(context: Any, incoming: Tensor) -> tuple[Tensor | None, ...]:
        """The logits' gradient is the probabilities, less 1 at the target."""
        states, weight, targets, factors, *exponentials = context.saved_tensors
        _, of_weight, of_bias, _ = context.needs_input_grad
        by_states = -incoming[:, None] * weight[targets]
        by_weight = torch.empty_like(weight) if of_weight else None
        by_bias = weight.new_empty(len(weight)) if of_bias else None
        for block, (values, scale) in enumerate(zip(exponentials, factors * incoming, strict=True)):
            words = slice(block * BLOCK, (block + 1) * BLOCK)
            by_states.addcmul_(values @ weight[words], scale[:, None])
            if by_weight is not None:
                torch.mm(values.T, states * scale[:, None], out=by_weight[words])
            if by_bias is not None:
                torch.mv(values.T, scale, out=by_bias[words])
        if by_weight is not None:
            by_weight.index_add_(0, targets, states * incoming[:, None], alpha=-1)
        if by_bias is not None:
            by_bias.index_add_(0, targets, incoming, alpha=-1)
        return by_states, by_weight, by_bias, None
