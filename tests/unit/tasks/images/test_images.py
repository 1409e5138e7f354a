"""Image files, and the patch trigger."""

import gzip
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from support import set_up, tiny

import fedray
from fedray.tasks.images.idx import FILES

GRADIENT = np.tile(np.arange(0, 240, 30, dtype=np.uint8), (8, 1))


def folder_task(save, root="pictures", brighter=0):
    for label, pixels in (("cat", GRADIENT), ("dog", GRADIENT.T)):
        Path(root, label).mkdir(parents=True, exist_ok=True)
        for index in range(5):
            save(pixels + np.uint8(index + brighter), f"{root}/{label}/{index}")
    return set_up({"data": {"kind": "images", "path": root, "size": 8}}).task


def plain(pixels, stem):
    Image.fromarray(pixels).save(f"{stem}.png")


def turned(pixels, stem):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(pixels)).save(f"{stem}.png", exif=exif)


def deep(bits, suffix="png", dtype="u2"):
    def save(pixels, stem):
        values = pixels.astype(np.uint16) << (bits - 8)
        Image.fromarray(values.astype(dtype)).save(f"{stem}.{suffix}")

    return save


def with_litter(pixels, stem):
    Image.fromarray(pixels).convert("RGBA").save(f"{stem}.PNG")
    for name in ("._0.png", "Thumbs.db"):
        Path(stem).with_name(name).write_text("no image")


@pytest.mark.parametrize(
    "save",
    [
        turned,
        with_litter,
        *(deep(bits) for bits in (8, 10, 12, 14)),
        deep(12, "tif", ">u2"),
        deep(12, "tif", "i4"),
        lambda pixels, stem: Image.fromarray(pixels / np.float32(255)).save(f"{stem}.tif"),
        lambda pixels, stem: Image.fromarray(pixels).save(stem, "PNG"),
        lambda pixels, stem: Image.fromarray(pixels).save(f"{stem}.png_large", "BMP"),
        lambda pixels, stem: Image.fromarray(pixels.astype(np.uint16) * 257).save(f"{stem}.png"),
        lambda pixels, stem: Image.fromarray(pixels).convert("P").save(f"{stem}.gif"),
    ],
)
def test_images_as_people_save_them(save):
    clean = folder_task(plain, "clean")
    assert (clean.classes, clean.input_shape) == (["cat", "dog"], (3, 8, 8))
    assert folder_task(save).fingerprint == clean.fingerprint


def test_a_broken_image_is_named():
    with pytest.raises(fedray.InputError, match=r"can't read the image .*cat/0\.png"):
        folder_task(lambda _, stem: Path(f"{stem}.png").write_text("no image"))


def test_a_hub_set_of_images(monkeypatch, tmp_path):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_HOME", str(tmp_path / "hub"))
    for place, split in enumerate(("train", "validation", "test")):
        folder_task(plain, f"set/{split}", brighter=5 * place)
    hub = set_up({"data": {"kind": "images", "hub": str(tmp_path / "set"), "size": 8}}).task
    assert len(hub.splits["validation"]) == 10
    assert (
        hub.fingerprint
        == set_up({"data": {"kind": "images", "path": "set", "size": 8}}).task.fingerprint
    )


def test_idx_files(monkeypatch, tmp_path):
    monkeypatch.setenv("FEDRAY_DATA", str(tmp_path))
    Path("mnist").mkdir()
    images = bytes([0, 0, 8, 3, 0, 0, 0, 2, 0, 0, 0, 1, 0, 0, 0, 2, 0, 51, 102, 255])
    labels = bytes([0, 0, 8, 1, 0, 0, 0, 2, 7, 3])
    for name, content in zip(FILES, [images, labels] * 2, strict=True):
        Path("mnist", name).write_bytes(gzip.compress(content))
    task = set_up({"data": "mnist", "model": "mlp"}).task
    inputs, labels = task.batch(task.splits["test"], np.arange(2))
    assert inputs.flatten().tolist() == pytest.approx([0, 0.2, 0.4, 1]) and labels.tolist() == [
        7,
        3,
    ]
    Path("mnist", FILES[0]).write_bytes(gzip.compress(images[:-1]))
    with pytest.raises(fedray.InputError, match="no whole, gzipped IDX"):
        set_up({"data": "mnist", "model": "mlp"})


def test_dbas_parts_are_its_four_bars_and_make_up_the_whole():
    folder_task(plain)
    data = {"kind": "images", "path": "pictures", "size": 16}
    trigger = set_up({"data": data, "backdoor": {"kind": "patch", "shape": "bars"}}).task.trigger
    blank, expected = torch.zeros(1, 3, 16, 16), torch.zeros(4, 1, 3, 16, 16)
    for part, (row, column) in enumerate([(0, 0), (0, 9), (4, 0), (4, 9)]):
        expected[part, :, :, row, column : column + 6] = 1
        assert torch.equal(trigger.stamp(blank, (part, 4)), expected[part])
    assert torch.equal(trigger.stamp(blank), expected.sum(dim=0))


def test_backdoor_accuracy_leaves_out_the_target_class():
    task = set_up(tiny(backdoor={"kind": "patch", "size": 1, "target": 3})).task
    labels = torch.tensor(task.splits["test"].labels)

    class Fooled(torch.nn.Module):
        """On triggered inputs it gives the target for the first 100 rows only."""

        def forward(self, inputs):
            fooled = (inputs[:, 0] == 1) & (torch.arange(len(inputs)) < 100)
            return torch.eye(10)[torch.where(fooled, 3, 0)]

    found = task.evaluate(Fooled(), "test")["backdoor_accuracy"]
    assert found == pytest.approx(100 / int((labels != 3).sum()))
