"""Which files of a folder are images, and of which split and class."""

from collections import Counter
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from PIL import Image

from fedray.core.errors import InputError
from fedray.tasks.given_splits import SPELLINGS, split_named
from fedray.tasks.images.pixels import UNDECODABLE

# Pillow only recognises these, or hands them to another program.
UNDECODED_FORMATS = {"BUFR", "EPS", "GRIB", "HDF5", "MPEG", "WMF"}
UNLABELLED = {"images", "unknown", "unlabeled", "unlabelled"}

Labelled = list[tuple[Path, str]]


@cache
def _formats() -> tuple[list[str], set[str]]:
    """The formats that Pillow decodes by itself, and their suffixes."""
    suffixes = Image.registered_extensions()
    formats = [name for name in Image.ID if name not in UNDECODED_FORMATS]
    return formats, {suffix for suffix, name in suffixes.items() if name in formats}


def open_image(path: Path) -> Image.Image:
    return Image.open(path, formats=_formats()[0])


def is_image(path: Path) -> bool:
    """A damaged file with an image's suffix counts, so that reading it reports the error."""
    if path.suffix.lower() in _formats()[1]:
        return True
    try:
        with open_image(path):
            return True
    except UNDECODABLE:
        return False


def entries(folder: Path) -> list[Path]:
    """List a folder, without hidden files and what macOS adds to archives."""
    try:
        return sorted(p for p in folder.iterdir() if not p.name.startswith((".", "__MACOSX")))
    except OSError as error:
        raise InputError(f"can't read the folder {folder}: {error.strerror}.") from error


def subfolders(folder: Path) -> list[Path]:
    return [path for path in entries(folder) if path.is_dir()]


def _plainly_named(folder: Path) -> bool:
    return any(folder.name.casefold() in names.split("|") for names in SPELLINGS.values())


def split_folders(folders: list[Path]) -> dict[str, Path]:
    """The folders named like a split. Among several for one split, the plain name wins."""
    found = {}
    for split in SPELLINGS:
        named = [folder for folder in folders if split_named(folder.name) == split]
        plain = list(filter(_plainly_named, named))
        if len(chosen := plain or named) > 1:
            raise InputError(
                f"both {chosen[0]} and {chosen[1]} could hold the {split} rows. Rename one."
            )
        if chosen:
            found[split] = chosen[0]
    return found


class ImageFolder:
    """`parts` has the labelled files by split, and `left_out` says why others are not used."""

    def __init__(self, root: Path) -> None:
        if not root.is_dir():
            raise InputError(f"there is no folder {root}.")
        self.root = root
        self.left_out: dict[str, str] = {}
        self._other_files: Counter[str] = Counter()
        self.parts = self._parts(self._unwrapped(root, set()))
        if not self.parts["train"]:
            raise InputError(
                f"{root} has no training images in a folder for each class, as in cat/1.png or "
                f"train/cat/1.png.{self._about_others()}"
            )
        for suffix, count in sorted(self._other_files.items()):
            self.left_out[f"{count:,} {suffix} file(s)"] = "not images that Pillow reads"

    def _about_others(self) -> str:
        suffixes = ", ".join(sorted(self._other_files))
        return f" Pillow can't read its {suffixes} files." if suffixes else ""

    def _parts(self, root: Path) -> dict[str, Labelled]:
        folders = subfolders(root)
        if self._holds_splits(folders):
            splits = self._splits_in(root)
            train = self._unwrapped(splits.pop("train"), set())
            self._skip_files(train)
            return self._with_held_out(subfolders(train), splits)

        self._skip_files(root)
        inner = [{split_named(one.name) for one in subfolders(folder)} for folder in folders]
        if folders and all("train" in splits for splits in inner):
            return self._splits_within_classes(folders)
        return self._classes_at_the_top(folders)

    def _classes_at_the_top(self, folders: list[Path]) -> dict[str, Labelled]:
        # A folder such as `valid` beside `invalid` is a class, unless it holds the other classes.
        names = {folder.name.casefold() for folder in folders if not split_named(folder.name)}
        held_out = [
            folder
            for folder in folders
            if split_named(folder.name) in ("validation", "test")
            and (not names or names & {one.name.casefold() for one in subfolders(folder)})
            and subfolders(folder)
        ]
        classes = [folder for folder in folders if folder not in held_out]
        for folder in classes:
            if (
                folder.name.casefold() in ("test", "testing", "val", "validation")
                and len(names) > 1
            ):
                raise InputError(
                    f"{folder} could be a class, or hold unlabelled images. Move the classes into "
                    "a folder named train."
                )
        return self._with_held_out(classes, split_folders(held_out))

    def _holds_splits(self, folders: list[Path]) -> bool:
        """A `train` with images directly in it, beside `bus` and `car`, is a class."""
        splits = [split_named(folder.name) for folder in folders]
        trains = [folder for folder, split in zip(folders, splits, strict=True) if split == "train"]
        if trains and (all(splits) or sum(map(_plainly_named, folders)) > 1):
            return True
        fewest = 1 if {"test", "validation"} & set(splits) else 2
        return any(len(subfolders(folder)) >= fewest for folder in trains)

    def _splits_in(self, folder: Path) -> dict[str, Path]:
        splits = split_folders(subfolders(folder))
        self._skip_files(folder)
        for one in subfolders(folder):
            if one not in splits.values():
                self._skip(one, "not the folder of the training, validation or test images")
        return splits

    def _with_held_out(self, classes: list[Path], held_out: dict[str, Path]) -> dict[str, Labelled]:
        parts = {"train": self._labelled({folder: folder.name for folder in classes})}
        known = {name.casefold(): name for _, name in parts["train"]}
        for split, given in held_out.items():
            folder = self._unwrapped(given, set(known))
            names = {one: known.get(one.name.casefold()) for one in subfolders(folder)}
            if not any(names.values()):
                if known and sum(one.name.casefold() not in UNLABELLED for one in names) > 1:
                    raise InputError(
                        f"no folder in {folder} is named like a training class: it has "
                        f"{min(names).name!r} where those have {min(known.values())!r}. Name them "
                        "alike, or move the folder away if its images have no labels."
                    )
                self._skip(given, "unlabelled, as none is in the folder of a class")
                continue
            self._skip_files(folder)
            labelled = {}
            for one, name in names.items():
                if name is None and one.name.casefold() in UNLABELLED:
                    self._skip(one, "unlabelled")
                else:
                    labelled[one] = name or one.name
            parts[split] = self._labelled(labelled)
        return parts

    def _splits_within_classes(self, folders: list[Path]) -> dict[str, Labelled]:
        classes = {folder: self._splits_in(folder) for folder in folders}
        return {
            split: self._labelled(
                {splits[split]: one.name for one, splits in classes.items() if split in splits}
            )
            for split in SPELLINGS
        }

    def _unwrapped(self, folder: Path, classes: set[str]) -> Path:
        """Unpacking an archive often leaves a folder that holds just one other."""
        while len(inner := subfolders(folder)) == 1 and subfolders(inner[0]):
            if inner[0].name.casefold() in classes:
                break
            self._skip_files(folder)
            folder = inner[0]
        return folder

    def _labelled(self, classes: dict[Path, str]) -> Labelled:
        found: Labelled = []
        for folder, name in classes.items():
            images = list(self._images(entries(folder)))
            if not images:
                self.left_out[self._name(folder)] = "it holds no images"
            found += [(path, name) for path in images]
        return found

    def _images(self, paths: list[Path]) -> Iterator[Path]:
        for path in paths:
            if path.is_dir():
                yield from self._images(entries(path))
            elif is_image(path):
                yield path
            else:
                self._other_files[path.suffix.lower() or "suffixless"] += 1

    def _skip(self, folder: Path, why: str) -> None:
        count = sum(1 for _ in self._images(entries(folder)))
        self.left_out[f"{self._name(folder)} with {count:,} image(s)"] = why

    def _skip_files(self, folder: Path) -> None:
        files = [path for path in entries(folder) if not path.is_dir()]
        if count := sum(1 for _ in self._images(files)):
            self.left_out[f"{count:,} image(s) in {self._name(folder)}"] = "in no class's folder"

    def _name(self, folder: Path) -> str:
        return f"{folder.relative_to(self.root).as_posix()}/"
