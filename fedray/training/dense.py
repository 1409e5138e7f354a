"""Sequences of linear layers, ReLU and dropout, stacked without autograd's overhead.

Each operation gives a client the same bits however many clients are in the stack.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from fedray.core.layout import trainable
from fedray.training.stacking import Objective

LAYERS = (nn.Linear, nn.ReLU, nn.Dropout, nn.Flatten, nn.Identity)


def is_dense(model: nn.Module, input_shape: tuple[int, ...]) -> bool:
    """Whether the model is such a sequence on flat inputs, with untied, trainable weights."""
    if type(model) is not nn.Sequential or not all(type(layer) in LAYERS for layer in model):
        return False
    first = model[0]
    flattens = isinstance(first, nn.Flatten) and (first.start_dim, first.end_dim) == (1, -1)
    return (
        (len(input_shape) == 1 or flattens)
        and len(trainable(model)) == 2 * sum(isinstance(layer, nn.Linear) for layer in model)
        and not any(layer._forward_hooks or layer._forward_pre_hooks for layer in model.modules())
    )


class DenseStack:
    def __init__(self, model: nn.Module, inputs: int) -> None:
        assert isinstance(model, nn.Sequential)
        self.layers: list[type[nn.Module]] = []
        self.transposed = [False] * len(trainable(model))
        self.dropouts: list[tuple[float, torch.Size]] = []
        for layer in model:
            if isinstance(layer, nn.Linear):
                inputs = layer.out_features
            elif isinstance(layer, nn.Dropout) and layer.p:
                self.dropouts.append((layer.p, torch.Size([inputs])))
            elif not isinstance(layer, nn.ReLU):
                continue
            self.layers.append(type(layer))

    def backward(
        self,
        weights: list[Tensor],
        inputs: Tensor,
        masks: list[Tensor],
        objective: Objective,
        descend: float | None = None,
    ) -> tuple[Tensor, Sequence[Tensor]]:
        """As StackedModel's. Given a rate to `descend` by, it takes the SGD step itself, inside
        the matrix products, and returns no gradients.
        """
        clients = len(weights[0])
        values = inputs.view(clients, len(inputs) // clients, -1)
        outputs, tape = self._forward(weights, values, masks)
        losses, gradient = objective(outputs)
        if descend is not None:
            gradient = gradient * -descend
        gradients: list[Tensor] = []
        remaining = list(weights)
        for layer in reversed(self.layers):
            seen = tape.pop()
            if layer is nn.ReLU:
                gradient = torch.ops.aten.threshold_backward.default(gradient, seen, 0)
            elif layer is nn.Dropout:
                gradient = gradient * seen
            else:
                bias, weight = remaining.pop(), remaining.pop()
                below = torch.bmm(gradient, weight) if remaining else None
                if descend is None:
                    gradients += [gradient.sum(dim=1), torch.bmm(gradient.mT, seen)]
                else:
                    weight.baddbmm_(gradient.mT, seen)
                    bias.add_(gradient.sum(dim=1))
                if below is None:
                    break
                gradient = below
        return losses, gradients[::-1]

    def _forward(
        self, weights: list[Tensor], values: Tensor, masks: list[Tensor]
    ) -> tuple[Tensor, list[Tensor]]:
        """The outputs, and for each layer what its backward pass needs."""
        next_weight, next_mask, tape = iter(weights), iter(masks), []
        for layer in self.layers:
            if layer is nn.ReLU:
                tape.append(values := values.relu_())
            elif layer is nn.Dropout:
                tape.append(next(next_mask))
                values = values * tape[-1]
            else:
                tape.append(values)
                weight, bias = next(next_weight), next(next_weight)
                # The last layer is narrow, and the objective wants its rows side by side.
                last = len(tape) == len(self.layers)
                values = torch.bmm(weight, values.mT).mT if last else torch.bmm(values, weight.mT)
                values.add_(bias[:, None])
        return values, tape
