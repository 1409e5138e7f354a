"""Any plain model, run with many clients' weights at once through torch.vmap."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from fedray.core.layout import trainable
from fedray.tasks.task import Task

# Private in torch, so autograd stands in, with the same bits, where it is gone.
SOFTMAX_BACKWARD = getattr(torch, "_log_softmax_backward_data", None)


@dataclass
class Objective:
    """From [clients x batch, ...] outputs to [clients, batch] losses, whose sum is lowered."""

    loss: Callable[[Tensor, Tensor], Tensor]
    labels: Tensor
    shares: Tensor

    def __call__(self, outputs: Tensor) -> Tensor:
        return self.loss(outputs, self.labels).view_as(self.shares) * self.shares

    def with_gradient(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        if SOFTMAX_BACKWARD is None or getattr(self.loss, "__func__", None) is not Task.loss:
            losses = self(outputs.requires_grad_())
            return losses.detach(), torch.autograd.grad(losses.sum(), outputs)[0]
        # The operations of autograd on a cross-entropy, without the cost of recording them.
        logs, places, weights = outputs.log_softmax(1), self.labels[:, None], -self.shares
        picked = torch.zeros_like(logs).scatter_(1, places, weights.view(-1, 1))
        gradient = SOFTMAX_BACKWARD(picked, logs, 1, logs.dtype)
        return logs.gather(1, places).view_as(weights) * weights, gradient


class StackedModel:
    """Takes over `model`. Its dropout layers multiply by masks that come in as inputs."""

    def __init__(self, model: nn.Module, sample: Tensor) -> None:
        self.model = model.train()
        self.names = list(trainable(model))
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
        return output * next(self._masks)

    def backward(
        self,
        weights: list[Tensor],
        inputs: Tensor,
        masks: list[Tensor],
        objective: Callable[[Tensor], Tensor],
    ) -> tuple[Tensor, Sequence[Tensor]]:
        """Losses and gradients. Inputs are [clients x batch, ...], the rest [clients, ...]."""
        leaves = [tensor.detach().requires_grad_() for tensor in weights]
        stacked = inputs.unflatten(0, (len(weights[0]), -1))
        losses = objective(torch.vmap(self._one_client)(leaves, stacked, masks).flatten(0, 1))
        return losses.detach(), torch.autograd.grad(losses.sum(), leaves, materialize_grads=True)

    def _one_client(self, weights: list[Tensor], inputs: Tensor, masks: list[Tensor]) -> Any:
        self._masks = iter(masks)
        named = dict(zip(self.names, weights, strict=True))
        return torch.func.functional_call(self.model, named, (inputs,))
