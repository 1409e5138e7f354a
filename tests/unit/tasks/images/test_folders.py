"""Folders of images as people lay them out."""

import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from sklearn.datasets import load_digits
from support import set_up, simulate

import fedray

DIGITS = load_digits()


def write(place, root="set", count=60, top=255, dtype="u1"):
    """`place` gives each of the digits' paths from its row and its label."""
    for row in range(count):
        path = Path(root, place(row, DIGITS.target[row]))
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray((DIGITS.images[row] / 16 * top).astype(dtype)).save(path, "PNG")
    return {"data": {"kind": "images", "path": root, "size": 8, "channels": 1}, "model": "mlp"}


def flat(row, label):
    return f"{label}/{row:03}.png"


def parts(train="train/{}", test="test/{}", validation=None):
    def place(row, label):
        folder = validation if validation and 30 <= row < 40 else train if row < 40 else test
        return f"{folder.format(label)}/{row:03}.png"

    return place


def sizes(task):
    return [len(task.splits[split]) for split in ("train", "validation", "test")]


@pytest.mark.parametrize(
    ("train", "test"),
    [
        ("Train/{}", "Test/{}"),
        ("TRAINING/{}", "Testing/{}"),
        ("train/{}", "val/{}"),
        ("trainSet/{}", "Valid/{}"),
        ("Training Data/{}", "validation_set/{}"),
        ("seg_train/seg_train/{}", "seg_test/seg_test/{}"),
        ("archive/train2017/{}/images", "archive/val2017/{}"),
        ("{}/train", "{}/test"),
        ("{}", "test/{}"),
    ],
)
def test_spellings_of_the_splits(train, test):
    clean = set_up(write(parts(), "clean")).task
    assert (clean.classes, sizes(clean)) == (list("0123456789"), [40, 0, 20])
    task = set_up(write(parts(train, test))).task
    assert task.fingerprint == clean.fingerprint and not task.description["left_out"]


def test_val_beside_test_holds_the_validation_rows():
    scenario = write(parts(validation="val/{}"))
    assert sizes(set_up(scenario).task) == [30, 10, 20]
    assert sizes(set_up(scenario, "data.max_validation_rows=4").task) == [30, 4, 20]
    drawn = set_up(scenario, "data.validation_fraction=0.1").task
    assert sizes(drawn) == [27, 3, 20] and "its 10 validation rows" in drawn.description["left_out"]
    without_test = write(parts(test="val/{}"), "other")
    assert sizes(set_up(without_test, "data.test_fraction=0.1").task) == [36, 20, 4]


@pytest.mark.parametrize("folder", ["test/images", "test", "Test/test", "test/unknown"])
def test_an_unlabelled_test_folder_is_left_out(folder):
    scenario = write(parts(test=folder))
    task = set_up(scenario).task
    assert (task.classes, sizes(task)) == (list("0123456789"), [32, 0, 8])
    assert "est/ with 20 image(s): unlabelled" in fedray.check(scenario)
    assert sizes(set_up(write(parts(test=folder, validation="val/{}"), "both")).task) == [30, 0, 10]


@pytest.mark.parametrize(
    "names", [("bus", "car", "train"), ("invalid", "valid"), ("bullet_train", "cup", "test_tube")]
)
def test_classes_that_are_named_like_splits(names):
    task = set_up(write(lambda row, _: f"{names[row % len(names)]}/{row}.png")).task
    assert task.classes == list(names)


def test_test_classes_may_differ_in_case():
    assert len(set_up(write(parts("train/c{}", "test/C{}"))).task.classes) == 10


@pytest.mark.parametrize(
    ("place", "says"),
    [
        (parts(test="test/digit{}"), "'digit0' where those have '0'"),
        (parts(train="{}", test="test"), "could be a class"),
        (parts("train", "test", "samples"), "no training images in a folder for each class"),
        (parts(test="test_a/{}", validation="test_b/{}"), "test_a and .*test_b"),
    ],
)
def test_ambiguous_layouts_are_refused(place, says):
    with pytest.raises(fedray.InputError, match=says):
        set_up(write(place))


def test_what_is_not_used_is_counted():
    scenario = write(parts(validation="extra/{}"))
    Image.new("L", (8, 8), 9).save("set/train/3/more.jfif", "JPEG")
    Image.new("L", (8, 8)).save("set/preview.png")
    Path("set/train/empty").mkdir()
    for name in ("a.csv", "b.CSV", ".DS_Store"):
        Path("set/train/3", name).write_text("BMI,age\n")
    task = set_up(scenario).task
    assert sizes(task) == [31, 0, 20]
    assert set(task.description["left_out"]) == {
        *("2 .csv file(s)", "1 image(s) in ./", "extra/ with 10 image(s)", "train/empty/")
    }


def test_no_image_is_on_two_sides():
    for copy in range(3):
        scenario = write(lambda row, label, copy=copy: f"{label}/{row}_{copy}.png", count=50)
    task = set_up(scenario, "data.validation_fraction=0.1", "data.trusted_fraction=0.1").task
    distinct = [{row.tobytes() for row in split.inputs} for split in task.splits.values()]
    assert sum(map(len, distinct)) == len(set().union(*distinct)) == 50
    assert sizes(task) == [90, 5, 10]
    assert task.description["dropped_rows"] == {"copies of held-out": 40}

    write(lambda row, label: f"train/{flat(row, label)}", "given")
    scenario = write(lambda row, label: f"test/{flat(row, label)}", "given", count=20)
    assert sizes(set_up(scenario).task) == [40, 0, 20]
    with pytest.raises(fedray.InputError, match="apart from copies"):
        set_up(write(lambda row, label: f"test/{flat(row, label)}", "given"))


def test_twelve_bits_train_as_eight_do():
    settings = {"rounds": 20, "train": {"lr": 0.3, "epochs": 2}, "evaluate": {"every": 20}}
    plain = simulate(write(flat, "plain", 600) | settings)
    deep = simulate(write(flat, "deep", 600, 4095, "u2") | settings)
    assert deep.bits == plain.bits and deep.final["accuracy"] > 0.8


def test_one_range_serves_the_whole_set():
    scenario = write(flat, top=4095, dtype="u2")
    Image.fromarray(np.full((8, 8), 160, np.uint16)).save("set/0/dim.png")
    task = set_up(scenario).task
    brightest = np.concatenate([split.inputs.max(axis=(1, 2, 3)) for split in task.splits.values()])
    assert (task.description["bits"], brightest.min(), brightest.max()) == (12, 10, 255)
    Image.fromarray(np.full((8, 8), 65_535, np.uint16)).save("set/0/saturated.png")
    with pytest.raises(fedray.InputError, match="Set `bits`"):
        set_up(scenario)
    assert np.median(set_up(scenario, "data.bits=12").task.splits["train"].inputs.max((2, 3))) > 200


def test_colour_files_that_pillow_would_read_as_black_are_refused():
    def chunk(content):
        return (
            struct.pack(">I", len(content) - 4) + content + struct.pack(">I", zlib.crc32(content))
        )

    scenario = write(flat)
    header = b"IHDR" + struct.pack(">IIBBBBB", 1, 1, 16, 2, 0, 0, 0)
    pixel = b"IDAT" + zlib.compress(struct.pack(">B3H", 0, 4095, 2000, 0))
    content = b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, (header, pixel, b"IEND")))
    Path("set/0/colour.png").write_bytes(content)
    with pytest.raises(fedray.InputError, match="16-bit colour"):
        set_up(scenario)
