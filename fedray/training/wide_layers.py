"""Large linear layers on a CPU, through oneDNN.

With a client's small batches its products take about half the time of torch's usual ones.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

FEWEST_WEIGHTS = 2**20


def wide_layers(model: nn.Module, device: str) -> list[nn.Linear]:
    if device != "cpu" or not hasattr(torch.ops.mkldnn, "_linear_pointwise"):
        return []
    linear = (layer for layer in model.modules() if type(layer) is nn.Linear)
    return [
        one for one in linear if one.weight.numel() >= FEWEST_WEIGHTS and "forward" not in vars(one)
    ]


@contextmanager
def accelerated(layers: list[nn.Linear]) -> Iterator[None]:
    for layer in layers:
        vars(layer)["forward"] = partial(_forward, layer)
    try:
        yield
    finally:
        for layer in layers:
            del vars(layer)["forward"]


def _forward(layer: nn.Linear, inputs: Tensor) -> Tensor:
    if torch.is_autocast_enabled("cpu") or inputs.ndim != 2 or not len(inputs):
        return nn.Linear.forward(layer, inputs)
    outputs: Tensor = _Product.apply(inputs, layer.weight)  # type: ignore[no-untyped-call]
    return outputs if layer.bias is None else outputs + layer.bias


def _times_transposed(left: Tensor, right: Tensor) -> Tensor:
    product: Tensor = torch.ops.mkldnn._linear_pointwise(
        left.contiguous(), right, None, "none", [], ""
    )
    return product


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, inputs: Tensor, weight: Tensor) -> Tensor:
        context.save_for_backward(inputs, weight)
        return _times_transposed(inputs, weight)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor | None]:
        (inputs, weight), (for_inputs, for_weight) = context.saved_tensors, context.needs_input_grad
        return (
            _times_transposed(gradient, weight.T) if for_inputs else None,
            _times_transposed(gradient.T, inputs.contiguous().T) if for_weight else None,
        )
