"""Faster convolutional networks on a CPU, applied to any plain module from outside.

The module's code still runs as it is written. Only some of its calls to torch are answered in
another way, with the same values up to rounding.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from copy import deepcopy
from functools import reduce
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from fedray.core.self_trained import SelfTrained
from fedray.core.streams import stream, torch_seeded
from fedray.tasks.task import Task

TOLERANCE = 0.01

Kernels = Callable[[], AbstractContextManager[Any]]
"""Makes the context in which a model's forward pass runs."""


class ChannelsLast(TorchFunctionMode):
    """Keeps images with their channels last in memory, where pooling is vectorised."""

    def __init__(self) -> None:
        self.latest_relu: tuple[Tensor, Tensor, int] | None = None
        """Its input, its output, and how often the input had been changed in place."""
        self.has_pooled = False

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if (own := REPLACEMENTS.get(func)) and args and _is_images(args[0]):
            return own(self, func, *args, **(kwargs or {}))
        if func in VIEWS and not args[0].is_contiguous():
            return _view(func, *args, **(kwargs or {}))
        return func(*args, **(kwargs or {}))

    def convolve(self, func: Any, images: Tensor, *args: Any, **kwargs: Any) -> Any:
        return func(images.to(memory_format=torch.channels_last), *args, **kwargs)

    def drop(self, func: Any, images: Tensor, p: float, training: bool, inplace: bool) -> Any:
        """Masks are drawn in the order of memory, so this one is drawn for the usual layout."""
        if not training:
            return images
        mask = func(images.new_ones(images.shape), p)
        return images.mul_(mask) if inplace else images * mask

    def relu(self, func: Any, images: Tensor, inplace: bool = False) -> Any:
        if inplace or not images.requires_grad:
            return images.relu_() if inplace else images.relu()
        self.latest_relu = images, (output := images.relu()), images._version
        return output

    def max_pool(self, func: Any, images: Tensor, kernel_size: Any, **options: Any) -> Any:
        self.has_pooled = True
        if not images.requires_grad and (side := _tile_side(kernel_size, **options)):
            return _largest_of_tiles(images, side)
        if self.latest_relu:
            before, after, version = self.latest_relu
            if after is images and (before._version, after._version) == (version, 0):
                # The two commute, and this way the ReLU's backward pass is on the small image.
                return func(before, kernel_size, **options).relu()
        return func(images, kernel_size, **options)


REPLACEMENTS: dict[Any, Callable[..., Any]] = {
    torch.conv2d: ChannelsLast.convolve,
    functional.dropout: ChannelsLast.drop,
    functional.max_pool2d: ChannelsLast.max_pool,
    **dict.fromkeys((functional.relu, torch.relu, Tensor.relu), ChannelsLast.relu),
}
VIEWS = {Tensor.view, Tensor.view_as}


def _is_images(value: object) -> bool:
    return isinstance(value, Tensor) and value.ndim == 4


def _view(func: Any, tensor: Tensor, *args: Any, **kwargs: Any) -> Any:
    with suppress(RuntimeError):
        return func(tensor, *args, **kwargs)
    if tensor._base is not None:
        return func(tensor.contiguous(), *args, **kwargs)
    # The tensor itself goes back to the usual layout, so that the view shares its memory.
    tensor.data = tensor.data.contiguous()
    return func(tensor, *args, **kwargs)


def _tile_side(kernel_size: Any, stride: Any, padding: Any, dilation: Any, **flags: bool) -> int:
    """The side of a pooling's windows, if they are small squares side by side; else 0."""
    if not padding and dilation == 1 and not any(flags.values()):
        for side in (2, 3):
            if kernel_size in (side, (side, side)) and stride in (None, side, (side, side)):
                return side
    return 0


def _largest_of_tiles(images: Tensor, side: int) -> Tensor:
    """Several times as fast as torch's pooling, which also notes where each maximum was."""
    height, width = (size - size % side for size in images.shape[2:])
    rows = reduce(torch.maximum, (images[:, :, i:height:side] for i in range(side)))
    return reduce(torch.maximum, (rows[..., i:width:side] for i in range(side)))


class ChosenKernels(NamedTuple):
    training: Kernels = nullcontext
    evaluation: Kernels = nullcontext


def kernels_for(model: nn.Module, task: Task) -> ChosenKernels:
    """`ChannelsLast` where it pays, if a trial batch shows that the model gives the same."""
    layers = list(model.modules())
    if task.device != "cpu" or not any(isinstance(layer, nn.Conv2d) for layer in layers):
        return ChosenKernels()
    try:
        if not _pools(model, task):
            return ChosenKernels()
        pairs = zip(*(_trial(model, task, one) for one in (nullcontext, ChannelsLast)), strict=True)
        if not all((plain - fast).norm() <= TOLERANCE * plain.norm() for plain, fast in pairs):
            return ChosenKernels()
    except Exception:  # Its code may rely on the layout in any way.
        return ChosenKernels()
    # GroupNorm's slower backward pass would cancel the gain.
    grouped = any(isinstance(layer, nn.GroupNorm) for layer in layers)
    return ChosenKernels(nullcontext if grouped else ChannelsLast, ChannelsLast)


@torch.no_grad()
def _pools(model: nn.Module, task: Task) -> bool:
    """The gain is in the pooling."""
    model, (inputs, _) = deepcopy(model).eval(), task.trial_batch()
    with torch_seeded(stream(0, "trial")), (mode := ChannelsLast()):
        model(inputs)
    return mode.has_pooled


def _trial(model: nn.Module, task: Task, kernels: Kernels) -> tuple[Tensor, Tensor]:
    """The outputs in evaluation mode, and the gradient of a training step."""
    model, (inputs, labels) = deepcopy(model), task.trial_batch()
    with torch_seeded(stream(0, "trial")), torch.enable_grad():
        with kernels():
            with torch.no_grad():
                outputs = model.eval()(inputs.clone())
            model.train()
            if isinstance(model, SelfTrained):
                loss, _ = model.objective(inputs, labels, task.loss)
            else:
                loss = task.loss(model(inputs), labels).mean()
        parameters = [one for one in model.parameters() if one.requires_grad]
        gradients = torch.autograd.grad(loss, parameters, materialize_grads=True)
    return outputs, torch.cat([gradient.reshape(-1) for gradient in gradients])
