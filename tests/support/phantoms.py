"""Files in the layouts of ACDC and M&Ms, with drawn hearts in them."""

import nibabel
import numpy as np


def heart(rng, shape=(20, 16, 3)):
    """ACDC's labels: a disc (3) in a ring (2), beside a half moon (1)."""
    x, y = np.indices(shape[:2]) - (np.array(shape[:2]) / 2 + rng.uniform(-1, 1, 2))[:, None, None]
    radius = np.hypot(x, y)
    mask = np.select([radius < 3, radius < 5.5, (radius < 8.5) & (x < -2)], [3, 2, 1])
    mask = np.repeat(mask[..., None], shape[2], axis=2)
    image = np.array([100, 600, 350, 900])[mask] + rng.normal(0, 20, shape)
    return image.astype(np.float32), mask.astype(np.uint8)


def save(path, voxels, affine=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    nibabel.save(nibabel.Nifti1Image(voxels, np.eye(4) if affine is None else affine), path)


def write_acdc(root, count=15, tests=0):
    for number in range(1, count + tests + 1):
        name, rng = f"patient{number:03}", np.random.default_rng(number)
        folder = root / ("training" if number <= count else "testing") / name
        for frame in (1, 12):
            image, mask = heart(rng)
            save(folder / f"{name}_frame{frame:02}.nii.gz", image)
            save(folder / f"{name}_frame{frame:02}_gt.nii.gz", mask)
        group = ["DCM", "HCM", "NOR", "RV", "MINF"][number % 5]
        (folder / "Info.cfg").write_text(f"ED: 1\nES: 12\nGroup: {group}\nHeight: 170.0\n")
    return root


def write_mnms(root):
    """Its first patient is drawn as ACDC's first is. Masks exist at ED and ES only."""
    lines = [",External code,VendorName,Vendor,Centre,ED,ES,Age,Pathology,Sex,Height,Weight"]
    parts = ["Training/Labeled"] * 8 + ["Validation"] * 2 + ["Testing"] * 4 + ["Training/Unlabeled"]
    for number, part in enumerate(parts, start=1):
        code, rng = f"A{number:02}B", np.random.default_rng(number)
        images, masks = np.zeros((20, 16, 3, 4), np.float32), np.zeros((20, 16, 3, 4), np.uint8)
        for frame in (3, 0):
            images[..., frame], mask = heart(rng)
            masks[..., frame] = np.array([0, 3, 2, 1])[mask] * ("Unlabeled" not in part)
        save(root / "OpenDataset" / part / code / f"{code}_sa.nii.gz", images)
        save(root / "OpenDataset" / part / code / f"{code}_sa_gt.nii.gz", masks)
        lines.append(f"{number},{code},Siemens,A,{1 + number % 4},3,0,50,HCM,F,,")
    table = root / "OpenDataset/211230_M&Ms_Dataset_information_diagnosis_opendataset.csv"
    table.write_text("\n".join(lines) + "\n")
    return root


def cardiac_scenario(root, model=None, **changes):
    return {
        "rounds": 2,
        "data": {"kind": "acdc", "path": root / "acdc", "size": 16},
        "model": {"kind": "unet", "channels": [4, 8]} | (model or {}),
        "clients": {"count": 4},
        "train": {"optimizer": "adam", "lr": 0.02, "batch_size": 4},
    } | changes
