"""How a model's tensors lie in one flat float32 vector."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from math import prod

import torch
from torch import Tensor, nn

from fedray.core.arrays import Array
from fedray.core.errors import InputError


@dataclass(frozen=True)
class Layout:
    """`size` values that defenses judge, then `statistics` BatchNorm values that they don't."""

    shapes: Mapping[str, tuple[int, ...]]
    statistics: int = 0

    @classmethod
    def of(cls, model: nn.Module) -> "Layout":
        shapes = {name: tuple(tensor.shape) for name, tensor in trainable(model).items()}
        return cls(shapes, sum(tensor.numel() for tensor in running_statistics(model)))

    @cached_property
    def sizes(self) -> list[int]:
        return [prod(shape) for shape in self.shapes.values()]

    @cached_property
    def size(self) -> int:
        return sum(self.sizes)

    def split(self, flat: Tensor) -> list[Tensor]:
        """Views of the named tensors along the last axis."""
        parts = flat[..., : self.size].split(self.sizes, dim=-1)
        return [
            part.view((*flat.shape[:-1], *shape))
            for part, shape in zip(parts, self.shapes.values(), strict=True)
        ]


def trainable(model: nn.Module) -> dict[str, nn.Parameter]:
    """Tied weights appear once."""
    return {name: tensor for name, tensor in model.named_parameters() if tensor.requires_grad}


def running_statistics(model: nn.Module) -> list[Tensor]:
    return [
        tensor
        for name, tensor in model.named_buffers()
        if name.endswith(("running_mean", "running_var"))
    ]


def _travelling(model: nn.Module) -> list[Tensor]:
    return [*trainable(model).values(), *running_statistics(model)]


@torch.no_grad()
def flatten(model: nn.Module, out: Tensor | None = None) -> Tensor:
    return torch.cat([tensor.reshape(-1) for tensor in _travelling(model)], out=out)


@torch.no_grad()
def assign(model: nn.Module, flat: Tensor) -> None:
    tensors = _travelling(model)
    parts = flat.split([tensor.numel() for tensor in tensors])
    for tensor, part in zip(tensors, parts, strict=True):
        tensor.copy_(part.view_as(tensor))


def named_tensors(model: nn.Module) -> dict[str, Tensor]:
    """The state dict, with tied weights under their first name only."""
    once = {*dict(model.named_parameters()), *dict(model.named_buffers())}
    return {name: tensor for name, tensor in model.state_dict().items() if name in once}


def check_same_shapes(own: Mapping[str, Tensor], stored: Mapping[str, Array]) -> None:
    for name in sorted(own.keys() | stored.keys()):
        here, there = (
            list(side[name].shape) if name in side else "absent" for side in (own, stored)
        )
        if here != there:
            raise InputError(f"that run had another model: {name} is {there} there, {here} here.")
