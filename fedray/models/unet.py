"""A U-Net for segmentation."""

from collections.abc import Callable
from itertools import pairwise, zip_longest
from math import gcd
from typing import Annotated, Literal

import torch
from pydantic import Field
from torch import Tensor, nn

from fedray.core.errors import InputError
from fedray.core.kinds import register_built_in
from fedray.models.base import Model
from fedray.models.convolutional import Width
from fedray.tasks.segmentation.task import SegmentationTask
from fedray.tasks.task import Task

Norm = Callable[[int], nn.Module]


def group_norm(channels: int) -> nn.Module:
    return nn.GroupNorm(gcd(4, channels), channels)


NORMS: dict[str, tuple[Norm, Callable[[nn.Module], nn.Module] | None]] = {
    "group": (group_norm, None),
    "batch": (nn.BatchNorm2d, None),
}
"""Each norm's layer, and what wraps a network that has it. FedRBN's module adds `dual`."""


def convolution(before: int, after: int, norm: Norm = group_norm) -> list[nn.Module]:
    return [nn.Conv2d(before, after, 3, padding=1, bias=False), norm(after), nn.ReLU(inplace=True)]


def check_levels(task: Task, levels: int) -> None:
    if not isinstance(task, SegmentationTask):
        raise InputError("this model segments scans, such as `data: {kind: acdc}`.", ("kind",))
    if task.input_shape[-1] % 2 ** (levels - 1):
        message = f"{levels} levels need data.size to be a multiple of {2 ** (levels - 1)}."
        raise InputError(message, ("channels",))


class Unet(Model):
    """A U-Net, of 1.8 million weights by default.

    Ronneberger et al., "U-Net: Convolutional Networks for Biomedical Image Segmentation".
    """

    kind: str = "unet"
    channels: Annotated[list[Width], Field(min_length=2, max_length=8)] = [16, 32, 64, 128, 256]
    """The channels at each level, starting with the finest."""
    norm: Literal["group", "batch", "dual"] = "group"
    """`dual` is for the defense `fedrbn`."""

    def build(self, task: Task) -> nn.Module:
        check_levels(task, len(self.channels))
        colours, classes = task.input_shape[0], len(task.classes)
        if self.norm not in NORMS:
            register_built_in()
        layer, wrap = NORMS[self.norm]
        network = UNetwork([colours], self.channels, classes, layer)
        return wrap(network) if wrap else network


class UNetwork(nn.Module):
    """`inputs` are the channels that enter at each level, from the finest."""

    def __init__(self, inputs: list[int], channels: list[int], classes: int, norm: Norm) -> None:
        super().__init__()

        def block(before: int, after: int) -> nn.Module:
            return nn.Sequential(
                *convolution(before, after, norm), *convolution(after, after, norm)
            )

        falling = zip_longest(inputs, [0, *channels[:-1]], channels, fillvalue=0)
        self.down = nn.ModuleList(block(new + above, width) for new, above, width in falling)
        rising = list(pairwise(reversed(channels)))
        self.narrow = nn.ModuleList(nn.Conv2d(wide, narrow, 1) for wide, narrow in rising)
        self.up = nn.ModuleList(block(2 * narrow, narrow) for _, narrow in rising)
        self.head = nn.Conv2d(channels[0], classes, 1)
        # Most pixels are background, and a Dice loss is slow to learn that without this bias.
        assert self.head.bias is not None
        self.head.bias.detach().zero_()[0] = 3

    def forward(self, images: Tensor, *coarser: Tensor) -> Tensor:
        skips = [self.down[0](images)]
        for block, new in zip_longest(self.down[1:], coarser):
            pooled = nn.functional.max_pool2d(skips[-1], 2)
            skips.append(block(pooled if new is None else torch.cat([pooled, new], dim=1)))
        features = skips.pop()
        for narrow, block in zip(self.narrow, self.up, strict=True):
            larger = nn.functional.interpolate(narrow(features), scale_factor=2.0)
            features = block(torch.cat([skips.pop(), larger], dim=1))
        logits: Tensor = self.head(features)
        return logits
