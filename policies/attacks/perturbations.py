"""Images between 0 and 1, changed so that a model gets them wrong."""

from collections.abc import Callable

import torch
from torch import Tensor

Network = Callable[[Tensor], Tensor]


def gradient_ascent(
    loss_of: Network, images: Tensor, start: Tensor, epsilon: float, step: float, steps: int
) -> Tensor:
    """Signed gradient steps up a loss, each projected to within `epsilon` of the images."""
    low, high = (images - epsilon).clamp_min(0), (images + epsilon).clamp_max(1)
    current = start.clamp(low, high)
    for _ in range(steps):
        [gradient] = torch.autograd.grad(loss_of(current.requires_grad_()).sum(), current)
        current = (current.detach() + step * gradient.sign()).clamp(low, high)
    return current


def carlini_wagner(
    model: Network, images: Tensor, labels: Tensor, c: float, steps: int, lr: float
) -> Tensor:
    """Minimise |x' - x|^2 + c x the true classes' summed margins, over x' = (tanh a + 1) / 2."""
    free = torch.atanh((2 * images - 1) * 0.9999).requires_grad_()
    optimizer = torch.optim.Adam([free], lr=lr)
    for _ in range(steps):
        changed = (free.tanh() + 1) / 2
        logits = model(changed)
        others = logits.scatter(1, labels[:, None], -torch.inf).amax(dim=1)
        margins = (logits.gather(1, labels[:, None])[:, 0] - others).clamp_min(0)
        optimizer.zero_grad()
        ((changed - images).square().sum() + c * margins.sum()).backward(inputs=[free])
        optimizer.step()
    return (free.detach().tanh() + 1) / 2
