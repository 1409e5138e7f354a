"""Images from a user's folder or from the Hugging Face hub."""

from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

import pandas as pd
from PIL import Image
from pydantic import Field

from fedray.core.errors import InputError, suggest, under
from fedray.tasks.given_splits import examples_by_split, identities, split_given
from fedray.tasks.hub import class_names, hub_splits
from fedray.tasks.images.folders import ImageFolder, open_image
from fedray.tasks.images.pixels import Bits, Picture, read_pictures
from fedray.tasks.images.task import ImageData
from fedray.tasks.labels import encode_labels
from fedray.tasks.sources import UserData
from fedray.tasks.task import Task

Parts = dict[str, list[tuple[Picture, object]]]


class Images(UserData, ImageData):
    """Your own images: a folder with a folder for each class, or with `train`, `val` and `test`
    that each have those; or a hub set. Without `test`, `val` holds the test rows.
    """

    kind: str = "images"
    size: Annotated[int, Field(ge=4, le=1024)] = 32
    """Images are scaled to cover a square of this side, and cropped to it."""
    channels: Literal[1, 3] = 3
    bits: Bits | None = None
    """The depth of the values in 16-bit files: 8, 10, 12, 14 or 16. By default the least of
    these that holds the highest value of the whole set."""
    label: str = "label"
    """A hub set's column to predict."""

    def load(self, owner_column: str | None) -> Task:
        with under("path" if self.path else "hub"):
            parts, left_out = self._folder(Path(self.path)) if self.path else self._hub()
            pictures, names = zip(*(pair for part in parts.values() for pair in part), strict=True)
            pixels, bits = read_pictures(pictures, self.size, self.channels, self.bits)
        classes, labels = encode_labels(pd.Series(names, name=self.label))
        sizes = {split: len(part) for split, part in parts.items()}
        rows, notes = split_given(self, sizes, identities(pixels), labels)
        notes["left_out"] |= left_out
        splits = examples_by_split(pixels, labels, rows)
        return self.image_task(splits, classes, notes | {"bits": bits})

    def _folder(self, root: Path) -> tuple[Parts, dict[str, str]]:
        folder = ImageFolder(root)
        parts: Parts = {
            split: [(Picture(str(path), partial(open_image, path)), name) for path, name in files]
            for split, files in folder.parts.items()
        }
        return parts, folder.left_out

    def _hub(self) -> tuple[Parts, dict[str, str]]:
        parts: Parts = {}
        left_out = {}
        for name, split in hub_splits(str(self.hub), self.subset, with_validation=True).items():
            columns = [
                key for key, kind in split.features.items() if type(kind).__name__ == "Image"
            ]
            if self.label not in split.features or not columns:
                hint = suggest(self.label, split.features)
                raise InputError(f"needs a column of images and the column {self.label!r}. {hint}")
            names = class_names(split.features[self.label])
            labels = [names.get(label) if names else label for label in split[self.label]]
            parts[name] = [
                (Picture(f"{row} of {name}", partial(_cell, split, row, columns[0])), label)
                for row, label in enumerate(labels)
                if label is not None
            ]
            if count := len(labels) - len(parts[name]):
                left_out[f"{count:,} image(s) of {name}"] = "unlabelled"
        if not parts["train"]:
            raise InputError(f"no training image has a {self.label!r}.")
        return parts, left_out


def _cell(split: Any, row: int, column: str) -> Image.Image:
    image: Image.Image = split[row][column]
    return image
