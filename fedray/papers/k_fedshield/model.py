"""k-FedShield's model: a shared encoder and segmenter, and a purifier that stays on the client."""

from collections.abc import Callable
from itertools import pairwise
from typing import Annotated, Literal

import torch
from pydantic import Field
from torch import Tensor, nn

from fedray.core.arrays import State
from fedray.core.self_trained import SelfTrained
from fedray.core.settings import Whole
from fedray.models.base import Model
from fedray.models.convolutional import Residual
from fedray.models.unet import UNetwork, check_levels, convolution, group_norm
from fedray.tasks.task import Task

ZETA = 1e-9
RESIDUAL_SCALE = 0.1
Channels = Annotated[int, Field(ge=4, le=4096, multiple_of=4)]


class Dps(Model):
    """k-FedShield's decoupled purification and segmentation. An encoder on the image's Fourier
    transform feeds a U-Net that segments, and a purification decoder that stays on the client.

    It trains on the Dice loss + the purifier's mean absolute error + the mean squared correlation
    of the two decoders' features. A client that a defense has flagged purifies its images first.
    """

    kind: str = "dps"
    channels: Annotated[list[Channels], Field(min_length=2, max_length=8)] = [32, 64, 128, 192]
    """The channels of each residual block, starting with the finest. Half go to each decoder."""
    domain: Literal["kspace", "image"] = "kspace"
    """Where the encoder works."""
    purify: Annotated[Whole, Field(le=100)] = 3
    """T: how often a flagged client applies the purifier."""

    def build(self, task: Task) -> nn.Module:
        check_levels(task, len(self.channels))
        return DpsNetwork(task.input_shape[0], len(task.classes), self)


class DpsNetwork(SelfTrained):
    def __init__(self, colours: int, classes: int, settings: Dps) -> None:
        super().__init__()
        self.kspace, self.repeats = settings.domain == "kspace", settings.purify
        parts = 2 if self.kspace else 1
        widths = [colours * parts, *settings.channels]
        self.encoder = nn.ModuleList(EncoderBlock(*pair, parts) for pair in pairwise(widths))
        # Convolutions in k-space find no edges, so the segmenter needs its own contracting path.
        halves = [width // 2 for width in settings.channels]
        self.segmenter = UNetwork(halves, settings.channels, classes, group_norm)
        self.purifier = Purifier(settings.channels, colours)
        self.flagged = False

    def forward(self, images: Tensor) -> Tensor:
        return self._segment(self._encode(images))

    def heed(self, feedback: State) -> None:
        self.flagged = bool(feedback.get("purify"))

    def objective(
        self, inputs: Tensor, labels: Tensor, loss: Callable[[Tensor, Tensor], Tensor]
    ) -> tuple[Tensor, Tensor]:
        levels = self._encode(inputs)
        restored = self._restore(levels)
        # The purifier always learns from the raw images: on its own output it would drift.
        auxiliary_loss = (restored - inputs).abs().mean() + independence_loss(*levels[-1])
        if self.flagged and self.repeats:
            levels = self._encode(self._purify(restored.detach().clamp(0, 1), self.repeats - 1))
        dice = loss(self._segment(levels), labels).mean()
        return dice + auxiliary_loss, dice

    def views(self, inputs: Tensor) -> dict[str, Tensor]:
        return {"purified": self._purify(inputs, self.repeats)} if self.repeats else {}

    @torch.no_grad()
    def _purify(self, images: Tensor, repeats: int) -> Tensor:
        for _ in range(repeats):
            images = self._restore(self._encode(images)).clamp(0, 1)
        return images

    def _encode(self, images: Tensor) -> list[tuple[Tensor, ...]]:
        """At each level, the purification features and the segmentation features."""
        features, levels = to_kspace(images) if self.kspace else images, []
        for depth, block in enumerate(self.encoder):
            features = block(self._halve(features) if depth else features)
            levels.append(features.chunk(2, dim=1))
        return levels

    def _halve(self, features: Tensor) -> Tensor:
        if not self.kspace:
            return nn.functional.avg_pool2d(features, 2)
        # The middle of k-space is the image at half its size; pooling would alias it.
        side = features.shape[-1] // 2
        middle = slice(side - side // 2, 2 * side - side // 2)
        return features[..., middle, middle] / 2

    def _restore(self, levels: list[tuple[Tensor, ...]]) -> Tensor:
        images: Tensor = self.purifier([self._as_image(features) for features, _ in levels[1:]])
        return images

    def _segment(self, levels: list[tuple[Tensor, ...]]) -> Tensor:
        logits: Tensor = self.segmenter(*(self._as_image(features) for _, features in levels))
        return logits

    def _as_image(self, features: Tensor) -> Tensor:
        return from_kspace(features) if self.kspace else features


def to_kspace(images: Tensor) -> Tensor:
    """A real and an imaginary channel in turn, with the low frequencies in the middle."""
    spectrum = torch.fft.fftshift(torch.fft.fft2(images, norm="ortho"), dim=(-2, -1))
    return torch.stack([spectrum.real, spectrum.imag], dim=2).flatten(1, 2)


def from_kspace(features: Tensor) -> Tensor:
    spectrum = torch.fft.ifftshift(torch.complex(features[:, ::2], features[:, 1::2]), dim=(-2, -1))
    images = torch.fft.ifft2(spectrum, norm="ortho")
    return torch.cat([images.real, images.imag], dim=1)


def independence_loss(first: Tensor, second: Tensor) -> Tensor:
    """The mean squared correlation of the channels, over all examples and positions."""
    a, b = (part.transpose(0, 1).flatten(1) for part in (first, second))
    a, b = a - a.mean(dim=1, keepdim=True), b - b.mean(dim=1, keepdim=True)
    samples = a.shape[1]
    deviations = torch.outer(a.norm(dim=1), b.norm(dim=1)) / samples
    return (a @ b.T / samples / (deviations + ZETA)).square().mean()


class EncoderBlock(nn.Module):
    """Starts as its linear shortcut and changes slowly, which preserves the image's phases."""

    def __init__(self, before: int, after: int, parts: int) -> None:
        super().__init__()
        last = nn.Conv2d(after, after, 3, padding=1, bias=False)
        self.body = nn.Sequential(*convolution(before, after), last)
        self.shortcut = nn.Conv2d(before, after, 1, bias=False)
        nn.init.zeros_(last.weight)
        # Mix the real and imaginary parts alike, or a copy rotated by 180 degrees would appear.
        mixing = torch.empty(after // parts, before // parts)
        nn.init.orthogonal_(mixing, gain=(after / before) ** 0.5)
        self.shortcut.weight.detach()[..., 0, 0] = torch.kron(mixing, torch.eye(parts))

    def forward(self, features: Tensor) -> Tensor:
        result: Tensor = self.shortcut(features) + RESIDUAL_SCALE * self.body(features)
        return result


class Purifier(nn.Module):
    """It never sees the finest level, through which a perturbation would pass unchanged."""

    stays_local = True

    def __init__(self, channels: list[int], colours: int) -> None:
        super().__init__()
        self.narrow = nn.ModuleList(
            nn.Conv2d(wide, narrow // 2, 1) for wide, narrow in pairwise(reversed(channels))
        )
        inputs = [channels[0] // 2, *channels[1:-1], channels[-1] // 2]
        self.blocks = nn.ModuleList(map(_residual, reversed(inputs), reversed(channels)))
        self.head = nn.Conv2d(channels[0], colours, 1)

    def forward(self, skips: list[Tensor]) -> Tensor:
        features = self.blocks[0](skips.pop())
        for narrow, block in zip(self.narrow, self.blocks[1:], strict=True):
            larger = nn.functional.interpolate(narrow(features), scale_factor=2.0)
            features = block(torch.cat([skips.pop(), larger], dim=1) if skips else larger)
        result: Tensor = self.head(features)
        return result


def _residual(before: int, after: int) -> nn.Module:
    last = nn.Conv2d(after, after, 3, padding=1, bias=False)
    body = nn.Sequential(*convolution(before, after), last, group_norm(after))
    return Residual(body, nn.Identity() if before == after else nn.Conv2d(before, after, 1))
