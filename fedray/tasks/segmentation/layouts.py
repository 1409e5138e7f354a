"""Reading the official folder layouts of ACDC and M&Ms."""

import csv
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fedray.core.arrays import Array
from fedray.core.errors import InputError
from fedray.tasks.segmentation.nifti import MaskAxes, read_pair

CLASSES = ["background", "rv", "myocardium", "lv"]
MNMS_COLUMNS = ("External code", "Centre", "Pathology", "ED", "ES")
MNMS_PARTS = ("Training/Labeled", "Validation", "Testing")


class Scan(NamedTuple):
    """One labelled volume."""

    phase: str
    image: Path
    mask: Path
    frame: int | None = None
    """Its time index, in files that hold a whole cardiac cycle."""


@dataclass(frozen=True)
class Patient:
    source: str
    name: str
    group: str
    centre: str
    is_test: bool
    scans: list[Scan]

    @property
    def site(self) -> str:
        return f"{self.source} {self.group if self.source == 'acdc' else self.centre}"

    def read(self, scan: Scan, mask_axes: MaskAxes = "auto") -> tuple[Array, Array]:
        """Intensities and classes, both [slice, x, y]."""
        image, mask = read_pair(scan.image, scan.mask, scan.frame, mask_axes)
        if image.ndim != 3 or image.shape != mask.shape:
            raise InputError(
                f"{scan.image.name} is {image.shape} and its mask {mask.shape}; "
                "both should be the same stack of slices."
            )
        if not np.isin(mask, range(len(CLASSES))).all() or not mask.any():
            raise InputError(f"{scan.mask.name} should hold labels from 0 to 3 at {scan.phase}.")
        if not np.isfinite(image).all():
            raise InputError(f"{scan.image.name} has values that are not finite.")
        order = np.array([0, 1, 2, 3] if self.source == "acdc" else [0, 3, 2, 1])
        return image.transpose(2, 0, 1), order[mask.astype(int)].transpose(2, 0, 1)


def acdc_patients(root: Path) -> list[Patient]:
    root = root / "database" if (root / "database").is_dir() else root
    places = ("patient*", "training/patient*", "testing/patient*")
    folders = [folder for place in places for folder in root.glob(place) if folder.is_dir()]
    if not folders:
        raise InputError(f"{root} holds no ACDC folders such as training/patient001.")
    patients = []
    for folder in folders:
        lines = (line.partition(":") for line in _text(folder / "Info.cfg").splitlines())
        info = {key.strip(): value.strip() for key, _, value in lines}
        if not info.get("Group"):
            raise InputError(f"{folder / 'Info.cfg'} names no `Group`.")
        scans = [
            _scan(phase, folder / f"{folder.name}_frame{frame:02}")
            for phase, frame in _frames(info, folder / "Info.cfg").items()
        ]
        is_test = folder.parent == root / "testing"
        patients.append(Patient("acdc", folder.name, info["Group"], "acdc", is_test, scans))
    return _in_order(patients)


def mnms_patients(root: Path) -> list[Patient]:
    """Training/Unlabeled is ignored."""
    root = root / "OpenDataset" if (root / "OpenDataset").is_dir() else root
    tables = sorted(path for path in root.glob("*nformation*.csv") if path.name[0] != ".")
    if not tables:
        raise InputError(f"{root} holds no M&Ms table, a file named like *information*.csv.")
    reader = csv.DictReader(_text(tables[-1]).splitlines(), restval="")
    for column in MNMS_COLUMNS:
        if column not in (reader.fieldnames or ()):
            raise InputError(f"{tables[-1].name} has no column {column!r} between commas.")
    rows = {row["External code"].strip(): row for row in reader}
    patients = []
    for part in MNMS_PARTS:
        for folder in (path for path in root.glob(f"{part}/[!.]*") if path.is_dir()):
            if (row := rows.get(folder.name)) is None:
                raise InputError(f"{tables[-1].name} has no row for {part}/{folder.name}.")
            frames = _frames(row, f"{tables[-1].name}, {folder.name}")
            stem = folder / f"{folder.name}_sa"
            scans = [_scan(phase, stem, frame) for phase, frame in frames.items()]
            known = row["Pathology"].strip(), row["Centre"].strip()
            patients.append(Patient("mnms", folder.name, *known, part == "Testing", scans))
    if not patients:
        raise InputError(f"{root} has no patients under {', '.join(MNMS_PARTS)}.")
    return _in_order(patients)


def _in_order(patients: list[Patient]) -> list[Patient]:
    """The set's own test patients come last."""
    names = [patient.name for patient in patients]
    if twice := [name for name in names if names.count(name) > 1]:
        raise InputError(f"the patient {twice[0]} lies in two folders. Keep one.")
    return sorted(patients, key=lambda patient: (patient.is_test, patient.name))


def _frames(info: dict[str, str], place: object) -> dict[str, int]:
    if not all(info.get(phase, "").strip().isdecimal() for phase in ("ED", "ES")):
        raise InputError(f"{place} needs the frame numbers `ED` and `ES`.")
    return {phase: int(info[phase]) for phase in ("ED", "ES")}


def _scan(phase: str, stem: Path, frame: int | None = None) -> Scan:
    def file(name: str) -> Path:
        unpacked = Path(f"{name}.nii")
        return unpacked if unpacked.is_file() else Path(f"{name}.nii.gz")

    return Scan(phase, file(str(stem)), file(f"{stem}_gt"), frame)


def _text(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise InputError(f"can't read {path} as UTF-8 text: {error}") from error
