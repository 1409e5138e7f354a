"""Pretrained image classifiers from transformers."""

import json
from dataclasses import dataclass
from inspect import signature
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from fedray.core.devices import constant
from fedray.core.errors import InputError
from fedray.models.transformer import Classifier

PREPROCESSOR = "preprocessor_config.json"


@dataclass(frozen=True)
class Preprocessing:
    side: int
    mean: tuple[float, ...]
    std: tuple[float, ...]

    @classmethod
    def read(cls, folder: Path, side: int | None) -> "Preprocessing":
        """The model's own constants. Whole images are scaled to its size, and never cropped."""
        try:
            stored = json.loads((folder / PREPROCESSOR).read_bytes())
            size = stored.get("crop_size") or stored["size"]
            side = side or (min(filter(None, size.values())) if isinstance(size, dict) else size)
            if not stored.get("do_normalize", True):
                return cls(int(side), (0.0,), (1.0,))
            return cls(int(side), tuple(stored["image_mean"]), tuple(stored["image_std"]))
        except (OSError, ValueError, KeyError, TypeError) as error:
            message = f"has no {PREPROCESSOR} with a size, mean and deviation ({error})."
            raise InputError(f"this model {message}", ("name",)) from error


class ImageClassifier(Classifier):
    """It takes pixels between 0 and 1, so that triggers and attacks work as for any model."""

    one_by_one_because = "it is a pretrained model"

    def __init__(
        self, network: Any, autocast: bool, shape: tuple[int, ...], preprocessing: Preprocessing
    ) -> None:
        super().__init__(network, autocast)
        self.shape, self.preprocessing = shape, preprocessing
        self.channels = getattr(network.config, "num_channels", 3)
        can_resize = "interpolate_pos_encoding" in signature(network.forward).parameters
        self.options = {"interpolate_pos_encoding": True} if can_resize else {}
        if shape[0] not in (1, self.channels):
            message = (
                f"this model takes {self.channels} channel(s), and the images have {shape[0]}."
            )
            raise InputError(message, ("name",))

    def encode(self, images: Tensor) -> dict[str, Any]:
        side, images = self.preprocessing.side, images.reshape(-1, *self.shape)
        if self.shape[1:] != (side, side):
            shrinks = min(self.shape[1:]) > side
            images = nn.functional.interpolate(images, side, mode="bilinear", antialias=shrinks)
        mean, std = (
            constant(values, torch.float32, images.device)[:, None, None]
            for values in (self.preprocessing.mean, self.preprocessing.std)
        )
        pixels = (images.expand(-1, self.channels, -1, -1) - mean) / std
        return {"pixel_values": pixels, **self.options}

    def forward(self, images: Tensor) -> Tensor:
        return self._logits(images)
