"""CIFAR-10 and CIFAR-100 in their binary and Python layouts, as folders or as archives."""

import tarfile
from pathlib import Path, PurePosixPath
from typing import ClassVar, Literal

import numpy as np

from fedray.core.arrays import Array
from fedray.core.errors import UNREADABLE, InputError, under
from fedray.core.settings import FilePath
from fedray.tasks.images.normalization import Normalization
from fedray.tasks.images.task import ImageData
from fedray.tasks.plain_pickle import read_plain_pickle
from fedray.tasks.sources import Source, data_folders
from fedray.tasks.splits import split_examples
from fedray.tasks.task import Task

HOME = "https://www.cs.toronto.edu/~kriz"
SHAPE = (3, 32, 32)
PIXELS = 3 * 32 * 32


class Cifar(ImageData):
    stem: ClassVar[str]
    """The name that the official archives start with."""
    folders: ClassVar[tuple[str, str]]
    """What the binary and the Python archive unpack to."""
    batches: ClassVar[list[str]]
    """The files without their suffix. The last holds the test images."""
    label_columns: ClassVar[list[str]]
    """The labels in the order of a binary record, by their keys in the Python layout."""

    path: FilePath | None = None
    """The folder or the archive of either layout. By default it is looked for under
    $FEDRAY_DATA and in the cache, and then downloaded."""

    def label_column(self) -> str:
        return self.label_columns[0]

    def class_names(self, files: dict[str, bytes]) -> list[str]:
        raise NotImplementedError

    def load(self, owner_column: str | None) -> Task:
        with under(*["path"] * bool(self.path)):
            place = self._find()
            try:
                files = self._read(place)
                classes = self.class_names(files)
                parts = [self._batch(files, name, len(classes)) for name in self.batches]
            except (*UNREADABLE, tarfile.TarError, ValueError) as error:
                raise InputError(f"can't read {place} as {self.kind}: {error}") from error
        pixels, labels = map(np.concatenate, zip(*parts, strict=True))
        splits = split_examples(self, pixels, labels, given_test_rows=len(parts[-1][1]))
        return self.image_task(splits, classes, {})

    def _find(self) -> Path:
        archives = [f"{self.stem}-{layout}.tar.gz" for layout in ("binary", "python")]
        roots = [Path(self.path)] if self.path else data_folders()
        for root in roots:
            for folder in (root, root / self.kind):
                for name in (*self.folders, *archives):
                    if (folder / name).exists():
                        return folder / name
        if self.path:
            return Path(self.path)
        return Source(self.kind, {archives[0]: f"{HOME}/{archives[0]}"}).files()[0]

    def _read(self, place: Path) -> dict[str, bytes]:
        """The set's files by name. An archive is read in memory, and never unpacked."""
        stems = {*self.batches, "meta", "fine_label_names", "coarse_label_names"}
        wanted = {stem + suffix for stem in stems for suffix in ("", ".bin", ".txt")}
        if place.is_dir():
            paths = (path for path in place.iterdir() if path.name in wanted and path.is_file())
            return {path.name: path.read_bytes() for path in paths}
        if not tarfile.is_tarfile(place):
            raise ValueError("it is neither a folder nor a tar archive")
        files = {}
        with tarfile.open(place) as archive:
            for member in archive:
                name = PurePosixPath(member.name).name
                if name in wanted and member.isfile() and (file := archive.extractfile(member)):
                    files[name] = file.read()
        return files

    def _batch(self, files: dict[str, bytes], name: str, classes: int) -> tuple[Array, Array]:
        column = self.label_column()
        if f"{name}.bin" in files:
            content, length = files[name := f"{name}.bin"], len(self.label_columns) + PIXELS
            if not content or len(content) % length:
                raise ValueError(f"{name} is no whole number of records of {length:,} bytes")
            records = np.frombuffer(content, np.uint8).reshape(-1, length)
            pixels, labels = records[:, -PIXELS:], records[:, self.label_columns.index(column)]
        elif name in files:
            pixels, labels = _pickled(files, name, "data", column)
            if pixels.dtype != np.uint8 or pixels.shape != (labels.size, PIXELS):
                raise ValueError(f"{name} does not hold {PIXELS:,} bytes for each label")
        else:
            raise ValueError(f"it has neither {name}.bin nor {name}")
        if not np.isin(labels, range(classes)).all():
            raise ValueError(f"{name} has labels outside 0 to {classes - 1}")
        return pixels.reshape(-1, *SHAPE), labels.astype(np.int64).ravel()


def _pickled(files: dict[str, bytes], name: str, *keys: str) -> list[Array]:
    try:
        content = read_plain_pickle(files[name])
    except ValueError as error:
        raise ValueError(f"{name}: {error}") from error
    if not isinstance(content, dict) or not content.keys() >= set(keys):
        raise ValueError(f"{name} should hold {' and '.join(map(repr, keys))}")
    return [np.asarray(content[key]) for key in keys]


class Cifar10(Cifar):
    """CIFAR-10's colour images of 32 x 32 pixels: 50,000 to train on and 10,000 to test.

    Krizhevsky, "Learning Multiple Layers of Features from Tiny Images".
    """

    kind: str = "cifar10"
    stem: ClassVar[str] = "cifar-10"
    folders: ClassVar[tuple[str, str]] = ("cifar-10-batches-bin", "cifar-10-batches-py")
    batches: ClassVar[list[str]] = [*(f"data_batch_{n}" for n in range(1, 6)), "test_batch"]
    label_columns: ClassVar[list[str]] = ["labels"]
    usual_normalization: ClassVar[Normalization] = Normalization(
        mean=[0.4914, 0.4822, 0.4465], std=[0.2023, 0.1994, 0.2010]
    )

    def class_names(self, files: dict[str, bytes]) -> list[str]:
        return [
            *("airplane", "automobile", "bird", "cat", "deer"),
            *("dog", "frog", "horse", "ship", "truck"),
        ]


class Cifar100(Cifar):
    """CIFAR-100: as many images as CIFAR-10, of the same size, in 100 classes.

    Krizhevsky, "Learning Multiple Layers of Features from Tiny Images".
    """

    kind: str = "cifar100"
    stem: ClassVar[str] = "cifar-100"
    folders: ClassVar[tuple[str, str]] = ("cifar-100-binary", "cifar-100-python")
    batches: ClassVar[list[str]] = ["train", "test"]
    label_columns: ClassVar[list[str]] = ["coarse_labels", "fine_labels"]
    usual_normalization: ClassVar[Normalization] = Normalization(
        mean=[0.5071, 0.4865, 0.4409], std=[0.2673, 0.2564, 0.2762]
    )

    labels: Literal["fine", "coarse"] = "fine"
    """The 100 classes, or their 20 superclasses."""

    def label_column(self) -> str:
        return f"{self.labels}_labels"

    def class_names(self, files: dict[str, bytes]) -> list[str]:
        key, count = f"{self.labels}_label_names", 100 if self.labels == "fine" else 20
        if f"{key}.txt" in files:
            names = files[f"{key}.txt"].decode("utf-8-sig").split()
        elif "meta" in files:
            names = list(map(str, _pickled(files, "meta", key)[0].ravel()))
        else:
            names = list(map(str, range(count)))
        if len(names) != count:
            raise ValueError(f"{key} has {len(names)} names, not {count}")
        return names
