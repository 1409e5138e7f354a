"""LEAF's federated data sets, with one client per user."""

from dataclasses import replace
from functools import partial
from math import isqrt, prod
from pathlib import Path
from typing import Annotated, Any, ClassVar

import numpy as np
import pandas as pd
from pydantic import Field

from fedray.core.arrays import Array
from fedray.core.errors import InputError, under
from fedray.core.settings import Count, FilePath
from fedray.tasks.given_splits import examples_by_split, identities, split_given
from fedray.tasks.images.folders import open_image
from fedray.tasks.images.pixels import Picture, array_pixels, read_pictures
from fedray.tasks.images.task import ImageData, ImageTask
from fedray.tasks.label_arrays import encode_label_array
from fedray.tasks.leaf_files import UserRows, leaf_files, read_users
from fedray.tasks.task import Task
from fedray.tasks.text.task import TextTask

CELEBA_SIDE = 84
SMALLEST_SIDE = 8
# With fewer numbers than this, equal rows can occur by chance and are not copies.
FEWEST_TO_IDENTIFY = 16


class LeafNumbers(Task):
    one_client_an_owner: ClassVar[bool] = True


class LeafImages(ImageTask):
    one_client_an_owner: ClassVar[bool] = True


class LeafText(TextTask):
    one_client_an_owner: ClassVar[bool] = True


class Leaf(ImageData):
    """LEAF's JSON, with one client per user. `x` holds images (FEMNIST, CelebA), numbers
    (Synthetic) or text (Sent140, Shakespeare); text needs the model `char_lstm` or `hf`.

    Caldas et al., "LEAF: A Benchmark for Federated Settings".
    """

    kind: str = "leaf"
    default_model: ClassVar[str] = "mlp"
    task_class: ClassVar[type[ImageTask]] = LeafImages

    path: FilePath
    """One file, a folder of files, or a folder with `train` and `test` that hold files."""
    shape: Annotated[list[Count], Field(min_length=1, max_length=3)] | None = None
    """The shape of one `x`, as in [3, 32, 32] for images or [64] for plain numbers. By default a
    square number of values from 0 to 1, or of bytes, is a grey image."""
    images: FilePath | None = None
    """The folder of the files that `x` names, as in CelebA. They are read at 84 x 84 pixels."""

    def default_partition(self) -> dict[str, Any]:
        return {"kind": "by", "column": "user"}

    def load(self, owner_column: str | None) -> Task:
        if owner_column not in (None, "user"):
            raise InputError(f"LEAF's data can be partitioned by 'user', not {owner_column!r}.")
        with under("path"):
            files, left_out = leaf_files(Path(self.path))
            parts = {split: read_users(part) for split, part in files.items()}
            sizes = {split: sum(len(one.labels) for one in part) for split, part in parts.items()}
            listed = {one.user for one in parts["train"]}
            users, inputs, raw_labels = _joined([one for part in parts.values() for one in part])
            del parts
            windows = _is_next_character(inputs, raw_labels)
            classes, labels = _characters(raw_labels) if windows else encode_label_array(raw_labels)
        inputs = self._shaped(inputs)

        few = inputs.ndim == 2 and inputs.shape[1] < FEWEST_TO_IDENTIFY
        identity = np.arange(len(inputs)) if few else identities(inputs)
        # A user's windows overlap, so a held-out one could be read off its neighbours.
        rows, notes = split_given(self, sizes, identity, labels, users if windows else None)
        notes["left_out"] |= left_out
        owners = users[rows["train"]]
        if idle := len(listed - set(owners)):
            notes["left_out"][f"{idle:,} user(s)"] = "not clients, as they have no training rows"
        splits = examples_by_split(inputs, labels, rows)
        if inputs.ndim == 4:
            return replace(self.image_task(splits, classes, notes), owners=owners)
        if self.normalize:
            raise InputError("is for images, and this data has none.", ("normalize",))
        task_class = LeafText if inputs.dtype == object else LeafNumbers
        return task_class(splits, classes, inputs.shape[1:], owners, notes)

    def _shaped(self, inputs: Array) -> Array:
        """Text as [N], numbers as [N, width], and images as [N, channels, height, width]."""
        text = inputs.dtype == object
        if self.shape and (text or prod(self.shape) != inputs[0].size):
            found = "text" if text else f"{inputs[0].size:,} numbers"
            raise InputError(f"does not fit `x`, which holds {found}.", ("shape",))
        if text:
            return self._named_images(inputs)
        if self.images:
            raise InputError("is for an `x` of file names, and it holds numbers.", ("images",))
        inputs = inputs.reshape(len(inputs), *(self.shape or _likely_shape(inputs)))
        with under("path"):
            return inputs if inputs.ndim == 2 else array_pixels(inputs)[0]

    def _named_images(self, texts: Array) -> Array:
        if self.images is None:
            if all(text.lower().endswith((".jpg", ".jpeg", ".png")) for text in texts):
                raise InputError(
                    f"`x` names files, such as {texts[0]}. Set `images` to their folder."
                )
            return texts
        paths = (Path(self.images, Path(name).name) for name in texts)
        pictures = [Picture(str(path), partial(open_image, path)) for path in paths]
        with under("images"):
            return read_pictures(pictures, CELEBA_SIDE, channels=3)[0]


def _joined(users: list[UserRows]) -> tuple[Array, Array, Array]:
    """Each row's user, input and label."""
    users = [one for one in users if one.labels]
    if not users:
        raise InputError("no user has a row.")
    first = users[0]
    for one in users:
        if (one.inputs.dtype, one.inputs.shape[1:]) != (first.inputs.dtype, first.inputs.shape[1:]):
            raise InputError(
                f"the users {first.user!r} and {one.user!r} differ in the form of `x`."
            )
    names = np.array([one.user for one in users], dtype=object)
    try:
        labels = np.array([label for one in users for label in one.labels])
    except ValueError as error:
        raise InputError("each entry of `y` should be one class.") from error
    inputs = np.concatenate([one.inputs for one in users])
    return names.repeat([len(one.labels) for one in users]), inputs, labels


def _is_next_character(inputs: Array, labels: Array) -> bool:
    """Whether the rows are texts of one length, each with one character, as in Shakespeare."""
    characters = inputs.dtype == object and labels.dtype == "U1" and labels.ndim == 1
    return characters and len(set(map(len, inputs))) == 1


def _characters(labels: Array) -> tuple[list[str], Array]:
    codes, characters = pd.factorize(labels, sort=True)
    return characters.tolist(), codes.astype(np.int64)


def _likely_shape(inputs: Array) -> tuple[int, ...]:
    side = isqrt(inputs.shape[1])
    if inputs.ndim == 2 and side >= SMALLEST_SIDE and side**2 == inputs.shape[1]:
        top = inputs.max()
        if inputs.min() >= 0 and (top <= 1 or (128 <= top <= 255 and (inputs % 1 == 0).all())):
            return side, side
    return inputs.shape[1:]
