"""NIfTI volumes, and masks brought into the orientation of their images."""

from pathlib import Path
from typing import Literal

import numpy as np

from fedray.core.arrays import Array
from fedray.core.errors import UNREADABLE, InputError

MaskAxes = Literal["auto", "header", "image"]
UNTURNED = [[0, 1], [1, 1], [2, 1]]


def read_pair(
    image_path: Path, mask_path: Path, frame: int | None, mask_axes: MaskAxes
) -> tuple[Array, Array]:
    """The image as it is stored, and its mask with the axes turned to match."""
    from nibabel.orientations import apply_orientation, inv_ornt_aff, io_orientation

    image, image_affine = _volume(image_path, frame)
    mask, mask_affine = _volume(mask_path, frame)
    if image_affine is None or mask_affine is None or mask.ndim != 3 or mask_axes == "image":
        return image, mask
    # From the mask's voxels to the image's. Comparing the two directly also serves oblique scans.
    relative = np.linalg.inv(image_affine) @ mask_affine
    turn = io_orientation(relative)
    if np.array_equal(turn, UNTURNED):
        return image, mask
    gap = np.abs(relative @ inv_ornt_aff(turn, mask.shape) - np.eye(4))
    if mask_axes == "header" or (gap[:3, :3].max() < 0.05 and gap[:3, 3].max() < 0.5):
        return image, apply_orientation(mask, turn)
    # A mask saved from a bare array has the identity, which says nothing about its orientation.
    if np.array_equal(mask_affine, np.eye(4)):
        return image, mask
    raise InputError(
        f"{mask_path.name} has another orientation than {image_path.name}, but turning it does "
        "not put it in the image's place, so one of the headers is wrong. Set `mask_axes: header` "
        "to turn it all the same, or `mask_axes: image` if both are stored alike."
    )


def _volume(path: Path, frame: int | None) -> tuple[Array, Array | None]:
    """The voxels, and their affine if the header states a usable one."""
    import nibabel
    from nibabel.filebasedimages import ImageFileError

    try:
        file = nibabel.load(path)
        voxels = np.asarray(file.dataobj if frame is None else file.dataobj[..., frame], np.float32)
    except (*UNREADABLE, ValueError, IndexError, ImageFileError) as error:
        at = "" if frame is None else f" at frame {frame}"
        raise InputError(f"can't read {path}{at}: {error}") from error
    stated = file.header["sform_code"] or file.header["qform_code"]
    usable = stated and np.isfinite(file.affine).all() and np.linalg.det(file.affine)
    return voxels, file.affine if usable else None
