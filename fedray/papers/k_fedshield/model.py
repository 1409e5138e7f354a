"""k-FedShield's model: a segmenter, and a purifier that stays on the client."""

from collections.abc import Iterable
from itertools import islice, pairwise
from typing import Annotated, Literal

import torch
from pydantic import Field
from torch import Tensor, nn

from fedray.core.arrays import State
from fedray.core.self_trained import SelfTrained
from fedray.core.settings import Whole
from fedray.models.base import Model
from fedray.models.convolutional import Residual
from fedray.models.unet import NORMS, UNetwork, check_levels, convolution, group_norm
from fedray.tasks.task import Task
from fedray.training.job import Loss

ZETA = 1e-9
RESIDUAL_SCALE = 0.1
Channels = Annotated[int, Field(ge=4, le=4096, multiple_of=4)]


class Dps(Model):
    """k-FedShield's decoupled purification and segmentation: a U-Net that segments, an encoder on
    the image's Fourier transform, and a purification decoder that stays on the client. A client
    that a defense has flagged purifies its images before it segments them.

    It trains on the Dice loss + the purifier's mean absolute error. With `segmenter: features`, the
    mean squared correlation of the two decoders' features is added.
    """

    kind: str = "dps"
    channels: Annotated[list[Channels], Field(min_length=2, max_length=8)] = [32, 64, 128, 192]
    """The channels of each residual block and of each level of the U-Net, from the finest."""
    segmenter: Literal["image", "features"] = "image"
    """What the U-Net reads. With the `image`, the encoder stays on the client too, and only flagged
    clients train it. The paper has half of the encoder's `features`, and shares the encoder."""
    norm: Literal["group", "batch"] = "group"
    """The U-Net's."""
    domain: Literal["kspace", "image"] = "kspace"
    """Where the encoder works."""
    purify: Annotated[Whole, Field(le=100)] = 3
    """T: how often a flagged client applies the purifier."""

    def build(self, task: Task) -> nn.Module:
        check_levels(task, len(self.channels))
        network = DecoupledNetwork if self.segmenter == "features" else SeparateNetwork
        return network(task.input_shape[0], len(task.classes), self)


class Encoder(nn.ModuleList):
    stays_local = False

    def __init__(self, colours: int, channels: list[int], kspace: bool) -> None:
        parts = 2 if kspace else 1
        widths = [colours * parts, *channels]
        super().__init__(EncoderBlock(*pair, parts) for pair in pairwise(widths))
        self.kspace = kspace

    def forward(self, images: Tensor) -> list[Tensor]:
        """The features of each level."""
        levels = [to_kspace(images) if self.kspace else images]
        for depth, block in enumerate(self):
            levels.append(block(self._halve(levels[-1]) if depth else levels[-1]))
        return levels[1:]

    def _halve(self, features: Tensor) -> Tensor:
        if not self.kspace:
            return nn.functional.avg_pool2d(features, 2)
        # The middle of k-space is the image at half its size; pooling would alias it.
        side = features.shape[-1] // 2
        middle = slice(side - side // 2, 2 * side - side // 2)
        return features[..., middle, middle] / 2

    def low_pass(self, images: Tensor) -> Tensor:
        """What is left of the images at half their size, scaled up again."""
        if not self.kspace:
            return nn.functional.interpolate(self._halve(images), scale_factor=2.0)
        middle = 2 * self._halve(to_kspace(images))
        side = middle.shape[-1]
        padded = nn.functional.pad(middle, (side - side // 2, side // 2) * 2)
        return from_kspace(padded)[:, : images.shape[1]]

    def as_images(self, levels: Iterable[Tensor]) -> list[Tensor]:
        return [from_kspace(features) if self.kspace else features for features in levels]


class DpsNetwork(SelfTrained):
    encoder: Encoder
    purifier: "Purifier"

    def __init__(self, settings: Dps) -> None:
        super().__init__()
        self.repeats, self.purifies = settings.purify, False

    def heed(self, feedback: State) -> None:
        self.purifies = bool(feedback.get("purify") and self.repeats)

    def views(self, inputs: Tensor) -> dict[str, Tensor]:
        return {"purified": self._purify(inputs, self.repeats)} if self.repeats else {}

    @torch.no_grad()
    def _purify(self, images: Tensor, repeats: int) -> Tensor:
        images = images.clamp(0, 1)
        for _ in range(repeats):
            images = self._restore(images).clamp(0, 1)
        return images

    def _restore(self, images: Tensor) -> Tensor:
        return self._decode(self.encoder(images))

    def _decode(self, levels: list[Tensor]) -> Tensor:
        own = (features[:, : self.purifier.widths[depth]] for depth, features in enumerate(levels))
        images: Tensor = self.purifier(self.encoder.as_images(islice(own, 1, None)))
        return images


class SeparateNetwork(DpsNetwork):
    """Until its client is flagged, it is a plain U-Net."""

    def __init__(self, colours: int, classes: int, settings: Dps) -> None:
        super().__init__(settings)
        self.segmenter = UNetwork([colours], settings.channels, classes, NORMS[settings.norm][0])
        halves = [width // 2 for width in settings.channels]
        self.encoder = Encoder(colours, halves, settings.domain == "kspace")
        self.purifier = Purifier(settings.channels, colours)
        self.encoder.stays_local = True
        for tensor in self.purifier.head.parameters():
            nn.init.zeros_(tensor)

    def forward(self, images: Tensor) -> Tensor:
        logits: Tensor = self.segmenter(images)
        return logits

    def _restore(self, images: Tensor) -> Tensor:
        """It starts as a low-pass filter, as a flagged client has few steps to learn in."""
        return self.encoder.low_pass(images) + RESIDUAL_SCALE * super()._restore(images)

    def objective(self, inputs: Tensor, labels: Tensor, loss: Loss) -> tuple[Tensor, Tensor]:
        if not self.purifies:
            return (dice := loss(self(inputs), labels).mean()), dice
        # The purifier always learns from the raw images: on its own output it would drift.
        restored = self._restore(inputs)
        dice = loss(self(self._purify(restored, self.repeats - 1)), labels).mean()
        return dice + (restored - inputs).abs().mean(), dice


class DecoupledNetwork(DpsNetwork):
    """Half of the encoder's features go to each decoder."""

    def __init__(self, colours: int, classes: int, settings: Dps) -> None:
        super().__init__(settings)
        self.encoder = Encoder(colours, settings.channels, settings.domain == "kspace")
        # Convolutions in k-space find no edges, so the segmenter needs its own contracting path.
        halves = [width // 2 for width in settings.channels]
        self.segmenter = UNetwork(halves, settings.channels, classes, NORMS[settings.norm][0])
        self.purifier = Purifier(settings.channels, colours)

    def forward(self, images: Tensor) -> Tensor:
        return self._segment(self.encoder(images))

    def objective(self, inputs: Tensor, labels: Tensor, loss: Loss) -> tuple[Tensor, Tensor]:
        restored = self._decode(levels := self.encoder(inputs))
        independence = independence_loss(*levels[-1].chunk(2, dim=1))
        if self.purifies:
            levels = self.encoder(self._purify(restored, self.repeats - 1))
        dice = loss(self._segment(levels), labels).mean()
        return dice + ((restored - inputs).abs().mean() + independence), dice

    def _segment(self, levels: list[Tensor]) -> Tensor:
        own = (features.chunk(2, dim=1)[1] for features in levels)
        logits: Tensor = self.segmenter(*self.encoder.as_images(own))
        return logits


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
        self.widths = [width // 2 for width in channels]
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
