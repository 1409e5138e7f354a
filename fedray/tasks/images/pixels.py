"""Converting pictures and arrays of any bit depth to [N, channels, height, width] pixels."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np
from PIL import Image, ImageOps

from fedray.core.arrays import Array
from fedray.core.errors import InputError

Bits = Literal[8, 10, 12, 14, 16]
UNDECODABLE = (OSError, ValueError, SyntaxError, EOFError, Image.DecompressionBombError)
# An image that stays below this share of the range looks black.
DARK = 1 / 16


@dataclass(frozen=True)
class Picture:
    name: str
    open: Callable[[], Image.Image]


def bits_of(peaks: Sequence[int] | Array, given: Bits | None) -> int:
    """The depth of a whole set, from each image's highest value."""
    if given:
        return given
    peak, usual = int(np.max(peaks)), int(np.median(peaks))
    bits: int = next(bits for bits in get_args(Bits) if peak < 2**bits)
    if bits > 8 and usual < DARK * 2**bits:
        raise InputError(
            f"half of the images stay at or below {usual:,} while one reaches {peak:,}, so they "
            "would be nearly black. Set `bits` to their depth; higher values are then clipped."
        )
    return bits


def _to_bytes(values: Array, bits: int) -> Array:
    upper: Array = values.astype(np.uint16) >> (bits - 8)
    return upper.clip(max=255).astype(np.uint8)


def read_pictures(
    pictures: Sequence[Picture], size: int, channels: int, bits: Bits | None = None
) -> tuple[Array, int | None]:
    """Bytes, and the depth that 16-bit files were taken to have, if there were any."""
    pixels = np.zeros((len(pictures), channels, size, size), dtype=np.uint8)
    peaks: dict[int, int] = {}
    colour_peaks = []

    def read(place: int, depth: int | None) -> None:
        try:
            with pictures[place].open() as file:
                deep_colour = re.search(r"(RGB|LA)\w?;16[BLN]", str(getattr(file, "tile", "")))
                image = ImageOps.exif_transpose(file)
            if image.mode.startswith("I"):
                values = _in_range(np.asarray(image), 65_535)
                if depth is None:
                    peaks[place] = int(values.max())
                    return
                image = Image.fromarray(_to_bytes(values, depth))
            elif image.mode == "F":
                image = Image.fromarray(np.rint(_in_range(np.asarray(image), 1) * 255).astype("u1"))
            if deep_colour:
                colour_peaks.append(np.asarray(image.convert("RGB")).max())
            pixels[place] = _square(image, size, channels)
        except UNDECODABLE as error:
            raise InputError(f"can't read the image {pictures[place].name}: {error}") from error

    for place in range(len(pictures)):
        read(place, None)
    if colour_peaks and max(colour_peaks) < 64:
        raise InputError(
            "these 16-bit colour images use 14 bits or fewer, and Pillow reads only the upper 8 "
            "of the 16, so they would be nearly black. Save them in grey, or with 8 bits."
        )
    # The 16-bit files are read again, now that the range of all of them is known.
    depth = bits_of([*peaks.values()], bits) if peaks else None
    for place in peaks:
        read(place, depth)
    return pixels, depth


def _in_range(values: Array, top: int) -> Array:
    if not 0 <= values.min() <= values.max() <= top:
        raise InputError(
            f"the values run from {values.min():g} to {values.max():g}, which is no known range. "
            "Pixels are whole numbers from 0 to 65,535, or fractions from 0 to 1."
        )
    return values


def _square(image: Image.Image, size: int, channels: int) -> Array:
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    square = ImageOps.fit(image.convert("RGB" if channels == 3 else "L"), (size, size))
    return np.atleast_3d(np.asarray(square)).transpose(2, 0, 1)


def array_pixels(images: Array, bits: Bits | None = None) -> tuple[Array, int | None]:
    """Bytes, or floats between 0 and 1, and the depth if it is above 8 bits."""
    if images.ndim == 3:
        images = images[:, None]
    elif images.ndim == 4 and images.shape[1] > 4 >= images.shape[3]:
        images = images.transpose(0, 3, 1, 2)
    if (
        images.ndim != 4
        or images.shape[1] > 4
        or images.dtype.kind not in "biuf"
        or not images.size
    ):
        raise InputError(
            f"the images are {images.dtype} of shape {images.shape}. They should be numbers in "
            "[N, height, width], with up to 4 channels on the second or last axis. Volumes are "
            "not read."
        )
    if images.max() <= 1:
        return np.ascontiguousarray(_in_range(images, 1), dtype=np.float32), None
    if images.dtype == np.uint8:
        return images, None
    if images.dtype.kind == "f" and 128 <= images.max() <= 255:
        images = np.rint(images)  # Bytes that were resized as floats.
    _in_range(images, 65_535 if images.dtype.kind != "f" or (images % 1 == 0).all() else 1)
    depth = bits_of(images.max(axis=(1, 2, 3)), bits)
    return _to_bytes(images, depth), depth if depth > 8 else None
