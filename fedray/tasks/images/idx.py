"""Image sets that come as IDX files."""

import gzip
from pathlib import Path
from typing import ClassVar

import numpy as np

from fedray.core.arrays import Array
from fedray.core.errors import UNREADABLE, InputError
from fedray.tasks.images.normalization import Normalization
from fedray.tasks.images.task import ImageData
from fedray.tasks.sources import Source
from fedray.tasks.splits import split_examples
from fedray.tasks.task import Task

FILES = [
    f"{split}-{part}-ubyte.gz"
    for split in ("train", "t10k")
    for part in ("images-idx3", "labels-idx1")
]


def read_idx(path: Path, axes: int) -> Array:
    try:
        content = gzip.decompress(path.read_bytes())
        if content[:4] != bytes([0, 0, 8, axes]):
            raise ValueError(f"it does not hold bytes in {axes} axes")
        shape = np.frombuffer(content, ">u4", count=axes, offset=4)
        return np.frombuffer(content, np.uint8, offset=4 + 4 * axes).reshape(shape)
    except (*UNREADABLE, ValueError) as error:
        raise InputError(f"{path} is no whole, gzipped IDX file: {error}") from error


class Idx(ImageData):
    source: ClassVar[Source]
    classes: ClassVar[list[str]]

    def load(self, owner_column: str | None) -> Task:
        paths = self.source.files()
        images = [read_idx(path, 3) for path in paths[0::2]]
        labels = [read_idx(path, 1) for path in paths[1::2]]
        if list(map(len, images)) != list(map(len, labels)) or max(map(np.max, labels)) > 9:
            raise InputError(f"the images and labels in {paths[0].parent} don't belong together.")
        pixels, codes = np.concatenate(images)[:, None], np.concatenate(labels).astype(np.int64)
        return self.image_task(
            split_examples(self, pixels, codes, len(labels[1])), self.classes, {}
        )


class Mnist(Idx):
    """MNIST's handwritten digits of 28 x 28 pixels (LeCun, Cortes and Burges)."""

    kind: str = "mnist"
    source: ClassVar[Source] = Source(
        "mnist", {name: f"https://ossci-datasets.s3.amazonaws.com/mnist/{name}" for name in FILES}
    )
    classes: ClassVar[list[str]] = list("0123456789")
    usual_normalization: ClassVar[Normalization] = Normalization(mean=[0.1307], std=[0.3081])


class FashionMnist(Idx):
    """Zalando's ten kinds of clothing in 28 x 28 pixels (Xiao, Rasul and Vollgraf)."""

    kind: str = "fashion_mnist"
    source: ClassVar[Source] = Source(
        "fashion-mnist",
        {
            name: f"https://github.com/zalandoresearch/fashion-mnist/raw/master/data/fashion/{name}"
            for name in FILES
        },
    )
    classes: ClassVar[list[str]] = [
        *("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat"),
        *("Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"),
    ]
    usual_normalization: ClassVar[Normalization] = Normalization(mean=[0.2860], std=[0.3530])
