"""Images as NumPy arrays in one file."""

import re
from pathlib import Path

import numpy as np

from fedray.core.arrays import Array
from fedray.core.errors import UNREADABLE, InputError, under
from fedray.core.settings import FilePath
from fedray.tasks.given_splits import (
    SPELLINGS,
    examples_by_split,
    identities,
    split_given,
    split_named,
)
from fedray.tasks.images.pixels import Bits, array_pixels
from fedray.tasks.images.task import ImageData
from fedray.tasks.label_arrays import encode_label_array
from fedray.tasks.task import Task

CONTENTS = {"labels": "y|labels?|targets?", "images": "x|images?|imgs?|data|inputs?"}


class Npz(ImageData):
    """Images in a NumPy `.npz` file, as MedMNIST has them: `train_images` and `train_labels`, and
    the same for `val` and `test` if it has those. Names such as `x_train` and `y_train` work too.

    Yang et al., "MedMNIST v2: A Large-Scale Lightweight Benchmark for 2D and 3D Biomedical Image
    Classification".
    """

    kind: str = "npz"
    path: FilePath
    bits: Bits | None = None
    """The depth of whole-number pixels: 8, 10, 12, 14 or 16. By default the least of these that
    holds the highest value."""

    def load(self, owner_column: str | None) -> Task:
        with under("path"):
            parts, left_out = _read(Path(self.path))
            pixels, bits = array_pixels(_joined(parts, "images"), self.bits)
            classes, labels = encode_label_array(_joined(parts, "labels"))
        sizes = {split: len(part["labels"]) for split, part in parts.items()}
        rows, notes = split_given(self, sizes, identities(pixels), labels)
        notes["left_out"] |= left_out
        splits = examples_by_split(pixels, labels, rows)
        return self.image_task(splits, classes, notes | {"bits": bits})


def _read(path: Path) -> tuple[dict[str, dict[str, Array]], dict[str, str]]:
    """Images and labels by split, and the arrays that are not used."""
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            names, left_out = _sort_names(archive.files)
            parts = {
                split: {
                    content: np.atleast_1d(archive[name]) for content, name in by_content.items()
                }
                for split, by_content in names.items()
            }
    except InputError:
        raise
    except (*UNREADABLE, ValueError) as error:
        raise InputError(f"can't read {path} as an .npz file of plain arrays: {error}") from error
    for split, part in parts.items():
        if len(part["images"]) != len(part["labels"]):
            counts = (f"{names[split][key]} has {len(part[key]):,} rows" for key in part)
            raise InputError(f"{' and '.join(counts)}.")
    return {s: part for s, part in parts.items() if len(part["labels"]) or s == "train"}, left_out


def _sort_names(names: list[str]) -> tuple[dict[str, dict[str, str]], dict[str, str]]:
    found: dict[str, dict[str, str]] = {split: {} for split in SPELLINGS}
    left_out = {}
    for name in names:
        words = re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)
        split = split_named(" ".join(words))
        rest = " ".join(word for word in words if not split_named(word)).casefold()
        content = next((key for key, known in CONTENTS.items() if re.fullmatch(known, rest)), None)
        if content is None:
            left_out[name] = "named like neither images nor labels"
        elif (other := found[split or "train"].setdefault(content, name)) != name:
            raise InputError(f"both {other} and {name} could be the {split or 'train'} {content}.")
    if len(found["train"]) < len(CONTENTS):
        raise InputError(
            f"needs arrays such as train_images and train_labels, and has {', '.join(names)}."
        )
    for by_content in found.values():
        if len(by_content) == 1:
            [(content, name)] = by_content.items()
            left_out[name] = "unlabelled" if content == "images" else "it has no images"
    return {
        split: by_content for split, by_content in found.items() if len(by_content) > 1
    }, left_out


def _joined(parts: dict[str, dict[str, Array]], content: str) -> Array:
    arrays = {split: part[content] for split, part in parts.items()}
    if content == "labels":
        arrays = {s: one.ravel() if one.size == len(one) else one for s, one in arrays.items()}
    # Bytes beside fractions would share one range, and the fractions would turn black.
    forms = {
        (one.shape[1:], content == "images" and one.dtype.kind in "biuf" and one.max(initial=0) > 1)
        for one in arrays.values()
    }
    if len(forms) > 1:
        listing = ", ".join(f"{s} {one.dtype} {one.shape}" for s, one in arrays.items())
        raise InputError(f"the {content} differ in shape or in range: {listing}.")
    return np.concatenate([*arrays.values()])
