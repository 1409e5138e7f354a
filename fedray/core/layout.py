"""How a model's tensors are laid out in one flat float32 vector."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from math import prod

import torch
from torch import Tensor, nn

from fedray.core.arrays import Array
from fedray.core.buffers import changing_tensors
from fedray.core.devices import Values, as_tensor
from fedray.core.errors import InputError
from fedray.core.payload import Payload


@dataclass(frozen=True)
class Layout:
    """`size` weights, then `buffers` values of the buffers that training changes."""

    shapes: Mapping[str, tuple[int, ...]]
    buffers: int = 0
    variances: tuple[slice, ...] = ()
    """Where BatchNorm's variances lie among the buffers."""

    @classmethod
    def of(cls, model: nn.Module) -> "Layout":
        shapes = {name: tuple(tensor.shape) for name, tensor in trainable(model).items()}
        end, variances = 0, []
        for name, tensor in travelling_buffers(model).items():
            span = slice(end, end := end + tensor.numel())
            variances += [span] * name.endswith("running_var")
        return cls(shapes, end, tuple(variances))

    @property
    def payload(self) -> Payload:
        return Payload({"weights": self.size} | ({"buffers": self.buffers} if self.buffers else {}))

    def with_valid_variances(self, buffers: Tensor) -> Tensor:
        """Variances below 0 are raised to 0, in place."""
        for span in self.variances:
            buffers[span].clamp_min_(0)
        return buffers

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


def _local_prefixes(model: nn.Module) -> tuple[str, ...]:
    parts = model.named_modules()
    return tuple(f"{name}." for name, part in parts if getattr(part, "stays_local", False))


def trainable(model: nn.Module) -> dict[str, nn.Parameter]:
    """The parameters that are trained and uploaded. Tied weights appear once."""
    local = _local_prefixes(model)
    return {
        name: tensor
        for name, tensor in model.named_parameters()
        if tensor.requires_grad and not name.startswith(local)
    }


def travelling_buffers(model: nn.Module) -> dict[str, Tensor]:
    local = _local_prefixes(model)
    return {
        name: tensor
        for name, tensor in changing_tensors(model)
        if tensor.is_floating_point() and not name.startswith(local)
    }


def travelling(model: nn.Module) -> list[Tensor]:
    return [*trainable(model).values(), *travelling_buffers(model).values()]


def local_tensors(model: nn.Module) -> list[Tensor]:
    """The tensors that stay on each client."""
    local, named = _local_prefixes(model), (*model.named_parameters(), *model.named_buffers())
    return [one for name, one in named if name.startswith(local) and one.is_floating_point()]


@torch.no_grad()
def gather(tensors: list[Tensor], out: Tensor | None = None) -> Tensor:
    return torch.cat([tensor.reshape(-1) for tensor in tensors], out=out)


@torch.no_grad()
def scatter(tensors: list[Tensor], flat: Values) -> None:
    parts = as_tensor(flat).split([tensor.numel() for tensor in tensors])
    for tensor, part in zip(tensors, parts, strict=True):
        tensor.copy_(part.view_as(tensor))


def flatten(model: nn.Module) -> Tensor:
    return gather(travelling(model))


def assign(model: nn.Module, flat: Values) -> None:
    scatter(travelling(model), flat)


def named_tensors(model: nn.Module) -> dict[str, Tensor]:
    """The state dict, with tied weights under their first name only."""
    once = {*dict(model.named_parameters()), *dict(model.named_buffers())}
    return {name: tensor for name, tensor in model.state_dict().items() if name in once}


def check_same_shapes(tensors: Mapping[str, Tensor], stored: Mapping[str, Array]) -> None:
    for name in sorted(tensors.keys() | stored.keys()):
        here, there = (
            list(side[name].shape) if name in side else "absent" for side in (tensors, stored)
        )
        if here != there:
            raise InputError(f"that run had another model: {name} is {there} there, {here} here.")
