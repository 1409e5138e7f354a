"""Running one plain model with many clients' weights at once."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from fedray.core.layout import trainable

# Layers without weights whose bits don't depend on where a value lies in its tensor.
EXACT_LAYERS = (nn.ReLU, nn.LeakyReLU, nn.Dropout, nn.Flatten, nn.Identity)


def is_dense(model: nn.Module) -> bool:
    """Whether the model is a sequence of untied, trainable linear layers and exact ones."""
    if type(model) is not nn.Sequential:
        return False
    linear = [layer for layer in model if type(layer) is nn.Linear]
    return (
        all(type(layer) in (nn.Linear, *EXACT_LAYERS) for layer in model)
        and all(layer.bias is not None for layer in linear)
        and not any(getattr(layer, "inplace", False) for layer in model)
        and not any(layer._forward_hooks or layer._forward_pre_hooks for layer in model.modules())
        and len(trainable(model)) == 2 * len(linear)
    )


class StackedModel:
    """Takes over `model`. Its dropout layers multiply by masks that come in as inputs."""

    def __init__(self, model: nn.Module, sample: Tensor) -> None:
        self.model = model.train()
        self.names = list(trainable(model))
        self.dense = is_dense(model)
        self.dropouts: list[tuple[float, torch.Size]] = []
        """The rate and one example's shape, for each time that the model applies dropout."""
        self._masks: Iterator[Tensor] | None = None
        for layer in model.modules():
            if type(layer) is nn.Dropout and layer.p:
                layer.eval().register_forward_hook(self._drop)
        with torch.no_grad():
            model(sample)

    def _drop(self, layer: Any, _: Any, output: Tensor) -> Tensor:
        if self._masks is None:
            self.dropouts.append((layer.p, output.shape[1:]))
            return output
        return output * next(self._masks).view(output.shape)

    def __call__(
        self,
        weights: Sequence[Tensor],
        inputs: Tensor,
        masks: Sequence[Tensor],
        descent_rate: float | None = None,
    ) -> Tensor:
        """Inputs and outputs are [clients x batch, ...]; weights and masks [clients, ...].

        With a `descent_rate`, the backward pass of a dense model takes the SGD step itself.
        """
        clients = len(weights[0])
        if not self.dense:
            stacked = inputs.unflatten(0, (clients, -1))
            outputs: Tensor = torch.vmap(self._one_client)(list(weights), stacked, list(masks))
            return outputs.flatten(0, 1)

        self._masks, remaining, values = iter(masks), iter(weights), inputs
        assert isinstance(self.model, nn.Sequential)
        for layer in self.model:
            if not isinstance(layer, nn.Linear):
                values = layer(values)
                continue
            stacked = values.reshape(clients, -1, layer.in_features)
            linear: Any = StackedLinear.apply
            result = linear(stacked, next(remaining), next(remaining), descent_rate)
            values = result.view(*values.shape[:-1], layer.out_features)
        return values

    def _one_client(self, weights: list[Tensor], inputs: Tensor, masks: list[Tensor]) -> Any:
        self._masks = iter(masks)
        named = dict(zip(self.names, weights, strict=True))
        return torch.func.functional_call(self.model, named, (inputs,))


class StackedLinear(torch.autograd.Function):
    """Given a rate, the weights' gradient is added to them inside the matrix product."""

    @staticmethod
    def forward(
        ctx: Any, inputs: Tensor, weight: Tensor, bias: Tensor, rate: float | None
    ) -> Tensor:
        ctx.operands = inputs.detach(), weight.detach(), bias.detach(), rate
        return torch.bmm(inputs, weight.mT).add_(bias[:, None])

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        inputs, weight, bias, rate = ctx.operands
        gradient = gradients[0].contiguous()
        below = torch.bmm(gradient, weight) if ctx.needs_input_grad[0] else None
        if rate is None:
            return below, torch.bmm(gradient.mT, inputs), gradient.sum(dim=1), None
        step = gradient * -rate
        weight.baddbmm_(step.mT, inputs)
        bias.add_(step.sum(dim=1))
        return below, None, None, None
