"""Normalising images by channel.

It is the model's first step, so that augmentation, triggers and adversarial attacks all work on
pixels between 0 and 1.
"""

from typing import Annotated, Any, Self

import numpy as np
import torch
from pydantic import Field
from torch import nn

from fedray.core.arrays import Array
from fedray.core.errors import InputError, under
from fedray.core.self_trained import SelfTrained
from fedray.core.settings import Fraction, Settings

IMAGES_AT_ONCE = 256


class Normalization(Settings):
    """On the pixels' scale of 0 to 1. Give one value, or one a channel."""

    mean: list[Fraction]
    std: list[Annotated[float, Field(gt=0, le=1)]]

    @classmethod
    def of(cls, images: Array) -> Self:
        """The statistics of [N, channels, height, width] bytes, or floats between 0 and 1."""
        moments = np.zeros((2, images.shape[1]))
        for start in range(0, len(images), IMAGES_AT_ONCE):
            part = images[start : start + IMAGES_AT_ONCE].astype(np.float64)
            part /= 255 if images.dtype == np.uint8 else 1
            moments += [part.sum(axis=(0, 2, 3)), np.square(part).sum(axis=(0, 2, 3))]
        mean, squares = moments / images[:, 0].size
        std = np.sqrt(np.maximum(squares - mean**2, 0)).round(4)
        return cls(mean=mean.round(4).tolist(), std=np.where(std > 0, std, 1).tolist())

    def for_channels(self, channels: int) -> Self:
        values = self.model_dump()
        for key, given in values.items():
            if len(given) not in (1, channels):
                message = f"has {len(given)} values, and the images have {channels} channel(s)."
                raise InputError(message, (key,))
        return type(self)(**{key: part * (channels // len(part)) for key, part in values.items()})

    def attach(self, model: nn.Module) -> nn.Module:
        """A hook keeps the model's class and tensor names. Buffers are stored with its weights."""
        if isinstance(model, SelfTrained):
            with under("data", root=True):
                message = "can't apply to a model that defines `objective`. Normalise in the model."
                raise InputError(message, ("normalize",))
        model.register_buffer("pixel_mean", torch.tensor(self.mean).view(-1, 1, 1))
        model.register_buffer("pixel_std", torch.tensor(self.std).view(-1, 1, 1))
        model.register_forward_pre_hook(_normalize, prepend=True)
        return model


def _normalize(model: Any, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
    return (inputs[0] - model.pixel_mean) / model.pixel_std, *inputs[1:]
