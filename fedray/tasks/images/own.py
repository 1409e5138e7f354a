"""A user's own images."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, ClassVar, Literal

import numpy as np
import pandas as pd
from PIL import Image, ImageOps
from pydantic import Field

from fedray.core.arrays import Array
from fedray.core.errors import InputError, suggest, under
from fedray.tasks.hub import class_names, hub_splits
from fedray.tasks.images.task import image_task
from fedray.tasks.labels import encode_labels
from fedray.tasks.sources import OwnData
from fedray.tasks.task import Task

SUFFIXES = {".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".pgm", ".ppm"}

Labelled = list[tuple[Array, object]]


class Images(OwnData):
    """Your own images: a folder with a folder for each class, or with `train` and `test` that
    each have those; or a hub set, such as uoft-cs/cifar10.
    """

    kind: str = "images"
    default_model: ClassVar[str] = "cnn"
    size: Annotated[int, Field(ge=4, le=1024)] = 32
    """Images are scaled to cover a square of this side, and cropped to it."""
    channels: Literal[1, 3] = 3
    label: str = "label"
    """A hub set's column to predict."""

    def load(self, owner_column: str | None) -> Task:
        with under("path" if self.path else "hub"):
            train, test = self._folder(Path(self.path)) if self.path else self._hub()
        pixels, names = zip(*train, *test, strict=True)
        classes, labels = encode_labels(pd.Series(names, name=self.label))
        return image_task(self, np.stack(pixels), labels, classes, len(test))

    def _folder(self, root: Path) -> tuple[Labelled, Labelled]:
        if not root.is_dir():
            raise InputError(f"there is no folder {root}.")
        if not (root / "train").is_dir():
            return self._classes(root), []
        return self._classes(root / "train"), self._classes(root / "test") if (
            root / "test"
        ).is_dir() else []

    def _classes(self, root: Path) -> Labelled:
        found: Labelled = []
        for path in _image_files(root):
            if path.parent == root:
                raise InputError(f"{path} is in no class's folder.")
            try:
                with Image.open(path) as image:
                    found.append((self._pixels(image), path.relative_to(root).parts[0]))
            except (OSError, ValueError, Image.DecompressionBombError) as error:
                raise InputError(f"can't read the image {path}: {error}") from error
        if not found:
            raise InputError(f"{root} has no images, as in {root / 'cat' / '1.png'}.")
        return found

    def _hub(self) -> tuple[Labelled, Labelled]:
        found: dict[str, Labelled] = {"test": []}
        for name, split in hub_splits(str(self.hub), self.subset).items():
            columns = [
                key for key, kind in split.features.items() if type(kind).__name__ == "Image"
            ]
            if self.label not in split.features or not columns:
                hint = suggest(self.label, split.features)
                raise InputError(f"needs a column of images and the column {self.label!r}. {hint}")
            names = class_names(split.features[self.label])
            labels = [names.get(label) if names else label for label in split[self.label]]
            found[name] = [
                (self._pixels(row[columns[0]]), label)
                for row, label in zip(split, labels, strict=True)
                if label is not None
            ]
        return found["train"], found["test"]

    def _pixels(self, image: Image.Image) -> Array:
        image = ImageOps.exif_transpose(image)
        if image.mode.startswith("I;16"):
            # Pillow would clip these at 255, and turn the whole image white.
            image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        elif image.mode in ("I", "F"):
            raise ValueError("its 32-bit values have no known range; save it with 8 or 16 bits")
        if image.has_transparency_data:
            white = Image.new("RGBA", image.size, "white")
            image = Image.alpha_composite(white, image.convert("RGBA"))
        square = ImageOps.fit(
            image.convert("RGB" if self.channels == 3 else "L"), (self.size, self.size)
        )
        return np.atleast_3d(np.asarray(square)).transpose(2, 0, 1)


def _image_files(root: Path) -> Iterator[Path]:
    for path in sorted(root.iterdir()):
        if path.name.startswith((".", "__MACOSX")):
            continue
        if path.is_dir():
            yield from _image_files(path)
        elif path.suffix.lower() in SUFFIXES:
            yield path
