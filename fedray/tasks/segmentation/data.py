"""Cardiac MRI data sets, split by patient and cut into slices."""

from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
import torch
from pydantic import Field
from torch import nn

from fedray.core.arrays import Array
from fedray.core.errors import InputError, suggest, under
from fedray.core.settings import FilePath
from fedray.tasks.segmentation.layouts import CLASSES, Patient, acdc_patients, mnms_patients
from fedray.tasks.segmentation.nifti import MaskAxes
from fedray.tasks.segmentation.task import SegmentationTask, Volume
from fedray.tasks.splits import split_rows
from fedray.tasks.task import Data, Examples, Task

COLUMNS = {"patient": "name", "group": "group", "centre": "centre", "site": "site"}


class Scans(Data):
    default_model: ClassVar[str] = "unet"

    size: Annotated[int, Field(ge=8, le=512)] = 128
    """Slices are padded to a square and scaled to this side."""
    sites: list[str] | None = None
    """The sites to use, such as `acdc DCM` (a disease group) or `mnms 1` (a centre)."""
    train_on: Literal["train", "validation"] = "train"
    """Shadow runs train on the validation patients, whom the evaluated runs never train on."""
    mask_axes: MaskAxes = "auto"
    """For a mask whose header gives another orientation than its image's. `header` turns it,
    `image` takes it as stored, and `auto` turns it if it then lies in the image's place."""

    def patients(self) -> list[list[Patient]]:
        """The patients of each data set."""
        raise NotImplementedError

    def default_partition(self) -> dict[str, Any]:
        return {"kind": "by", "column": "patient"}

    def load(self, owner_column: str | None) -> Task:
        if owner_column not in (None, *COLUMNS):
            raise InputError(f"scans have no {owner_column!r}. {suggest(owner_column, COLUMNS)}")
        for split in ("train", "test", "validation"):
            if self.most_rows(split):
                raise InputError("would cut volumes apart.", (f"max_{split}_rows",))
        parts = self._split(self._at_sites(self.patients()))
        parts["train"] = parts[self.train_on]
        if not parts["train"]:
            raise InputError("there are none. Set validation_fraction.", ("train_on",))
        splits, volumes = {}, {}
        for split, patients in parts.items():
            splits[split], volumes[split] = self._slices(patients)
        column = COLUMNS[owner_column or "patient"]
        owners = [getattr(patient, column) for patient in parts["train"] for _ in patient.scans]
        shape = (1, self.size, self.size)
        return SegmentationTask(
            splits=splits,
            classes=CLASSES,
            input_shape=shape,
            image_shape=shape,
            owners=np.repeat(owners, [volume.slices for volume in volumes["train"]]),
            description={
                "patients": {split: len(patients) for split, patients in parts.items()},
                "patient_names": {
                    split: [p.name for p in members] for split, members in parts.items()
                },
            },
            volumes=volumes,
        )

    def _at_sites(self, sets: list[list[Patient]]) -> list[list[Patient]]:
        known = sorted({patient.site for patients in sets for patient in patients})
        for site in self.sites or ():
            if site not in known:
                raise InputError(f"there is no {site!r}. {suggest(site, known)}", ("sites",))
        kept = ([p for p in patients if p.site in (self.sites or known)] for patients in sets)
        return list(filter(None, kept))

    def _split(self, sets: list[list[Patient]]) -> dict[str, list[Patient]]:
        """Split by patient, stratified by site."""
        parts: dict[str, list[Patient]] = {}
        all_given = all(patients[-1].is_test for patients in sets)
        for patients in sets:
            given = sum(patient.is_test for patient in patients)
            changes = {"test_fraction": None} if given and not all_given else {}
            sites = np.array([patient.site for patient in patients])
            rows = split_rows(self.model_copy(update=changes), sites, given, unit="patients")
            for split, places in rows.items():
                parts.setdefault(split, []).extend(patients[place] for place in places)
        return parts

    def _slices(self, patients: list[Patient]) -> tuple[Examples, list[Volume]]:
        images = [np.empty((0, 1, self.size, self.size), dtype=np.float32)]
        masks, volumes = [np.empty((0, self.size, self.size), dtype=np.uint8)], []
        for patient in patients:
            for scan in patient.scans:
                image, mask = patient.read(scan, self.mask_axes)
                images.append(self._resized(_between_percentiles(image)[:, None]).clip(0, 1))
                shares = np.stack([mask == label for label in range(1, len(CLASSES))], axis=1)
                shares = self._resized(shares)
                background = 1 - shares.sum(axis=1, keepdims=True)
                masks.append(np.hstack([background, shares]).argmax(axis=1).astype(np.uint8))
                volumes.append(Volume(patient.source, patient.name, scan.phase, len(mask)))
        return Examples(np.concatenate(images), np.concatenate(masks)), volumes

    def _resized(self, slices: Array) -> Array:
        gaps = [max(slices.shape[2:]) - side for side in slices.shape[2:]]
        padded = np.pad(slices, [(0, 0), (0, 0), *((gap // 2, gap - gap // 2) for gap in gaps)])
        square = torch.from_numpy(np.ascontiguousarray(padded, dtype=np.float32))
        scaled = nn.functional.interpolate(square, self.size, mode="bilinear", antialias=True)
        result: Array = scaled.numpy()
        return result


def _between_percentiles(volume: Array) -> Array:
    low, high = np.percentile(volume, [1, 99])
    scaled: Array = (volume - low) / (high - low or 1)
    return scaled.clip(0, 1)


class Acdc(Scans):
    """ACDC's cardiac MRI in its official layout. Partition by `patient` or disease `group`.

    Bernard et al., "Deep Learning Techniques for Automatic MRI Cardiac Multi-structures
    Segmentation and Diagnosis: Is the Problem Solved?"
    """

    kind: str = "acdc"
    path: FilePath = Field("${FEDRAY_DATA}/acdc", validate_default=True)

    def patients(self) -> list[list[Patient]]:
        with under("path"):
            return [acdc_patients(Path(self.path))]


class Mnms(Scans):
    """The M&Ms challenge's cardiac MRI in its official layout. Partition by `patient`, `centre` or
    disease `group`. Its labelled training and validation patients are pooled.
    """

    kind: str = "mnms"
    path: FilePath = Field("${FEDRAY_DATA}/mnms", validate_default=True)

    def patients(self) -> list[list[Patient]]:
        with under("path"):
            return [mnms_patients(Path(self.path))]


class AcdcAndMnms(Scans):
    """Both sets in one run. By `site`, each ACDC disease group and each M&Ms centre is a client."""

    kind: str = "acdc_and_mnms"
    acdc: FilePath = Field("${FEDRAY_DATA}/acdc", validate_default=True)
    mnms: FilePath = Field("${FEDRAY_DATA}/mnms", validate_default=True)

    def patients(self) -> list[list[Patient]]:
        with under("acdc"):
            first = acdc_patients(Path(self.acdc))
        with under("mnms"):
            return [first, mnms_patients(Path(self.mnms))]
