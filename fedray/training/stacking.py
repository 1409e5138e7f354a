"""Any plain model, run with many clients' weights at once through torch.vmap."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from fedray.core.layout import trainable
from fedray.tasks.task import Task


@dataclass
class Objective:
    """A stack's [clients, batch] losses, whose sum is lowered."""

    loss: Callable[[Tensor, Tensor], Tensor]
    labels: Tensor
    shares: Tensor

    def __call__(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        """The losses, and their sum's gradient by these [clients, batch, ...] outputs."""
        if getattr(self.loss, "__func__", None) is not Task.loss:
            outputs = outputs.detach().requires_grad_()
            losses = (
                self.loss(outputs.flatten(0, 1), self.labels).view_as(self.shares) * self.shares
            )
            return losses.detach(), torch.autograd.grad(losses.sum(), outputs)[0]
        # A softmax over few classes is vectorised only if the rows lie side by side in memory.
        logits, shares = outputs.detach().mT.contiguous(), self.shares[:, None]
        places = self.labels.view_as(shares)
        logs = logits.log_softmax(1)
        losses = logs.gather(1, places) * -shares
        gradient = logs.exp_().mul_(shares).scatter_add_(1, places, -shares)
        return losses[:, 0], gradient.mT


class StackedModel:
    """Takes over `model`. Its dropout layers multiply by masks that come in as inputs."""

    def __init__(self, model: nn.Module, sample: Tensor) -> None:
        self.model = model.train()
        self.names = list(trainable(model))
        linear = {layer.weight for layer in model.modules() if type(layer) is nn.Linear}
        self.transposed = [tensor in linear for tensor in trainable(model).values()]
        """Which weights are best stored transposed, because their gradients come so."""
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
        objective: Callable[[Tensor], tuple[Tensor, Tensor]],
    ) -> tuple[Tensor, Sequence[Tensor]]:
        """Losses and gradients. Inputs are [clients x batch, ...], the rest [clients, ...]."""
        leaves = [tensor.detach().requires_grad_() for tensor in weights]
        stacked = inputs.unflatten(0, (len(weights[0]), -1))
        outputs = torch.vmap(self._one_client)(leaves, stacked, masks)
        losses, gradient = objective(outputs)
        return losses, torch.autograd.grad(outputs, leaves, gradient, materialize_grads=True)

    def _one_client(self, weights: list[Tensor], inputs: Tensor, masks: list[Tensor]) -> Any:
        self._masks = iter(masks)
        named = dict(zip(self.names, weights, strict=True))
        return torch.func.functional_call(self.model, named, (inputs,))
