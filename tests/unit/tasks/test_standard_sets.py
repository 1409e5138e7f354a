"""CIFAR, LEAF and MedMNIST in the layouts that their makers give out."""

import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from sklearn.datasets import load_digits
from support import attackers, set_up, simulate

import fedray
from fedray.tasks.plain_pickle import read_plain_pickle

DIGITS = load_digits()
PIXELS, LABELS = DIGITS.images[:600] / 16, DIGITS.target[:600]
BYTES = (255 * PIXELS).astype(np.uint8)
LEARN = {"rounds": 20, "model": "mlp", "train": {"lr": 0.3, "epochs": 2}, "evaluate": {"every": 20}}
BATCHES = [*(f"data_batch_{n}" for n in range(1, 6)), "test_batch"]


@pytest.fixture(autouse=True)
def _no_cache_and_no_download(monkeypatch, tmp_path):
    def refuse(url, timeout):
        raise OSError("offline")

    monkeypatch.setattr("fedray.tasks.sources.user_cache_path", lambda _: tmp_path / "cache")
    monkeypatch.setattr("fedray.tasks.sources.urlopen", refuse)


def task_of(kind, **keys):
    return set_up({"data": {"kind": kind, **keys}, "model": "mlp"}).task


def write_cifar10(folder, protocol=None):
    Path(folder).mkdir(parents=True)
    for seed, name in enumerate(BATCHES):
        pixels = np.random.default_rng(seed).integers(256, size=(4, 3072), dtype=np.uint8)
        labels = [seed, 9, 0, 3]
        if protocol is None:
            np.column_stack([labels, pixels]).astype("u1").tofile(f"{folder}/{name}.bin")
        else:
            content = {b"data": pixels, b"labels": labels}
            Path(folder, name).write_bytes(pickle.dumps(content, protocol))
    return pixels


def test_cifar10_is_read_plane_by_plane():
    stored = write_cifar10("bin")
    task = task_of("cifar10", path="bin")
    test = task.splits["test"]
    assert len(task.splits["train"]) == 20
    assert [task.classes[label] for label in test.labels] == ["dog", "truck", "airplane", "cat"]
    assert test.inputs[1, 2, 5, 7] == stored[1, 2 * 1024 + 5 * 32 + 7]


@pytest.mark.parametrize("protocol", [None, 2, 4, 5])
def test_cifar10_in_each_layout_and_place(monkeypatch, protocol):
    write_cifar10("clean")
    clean = task_of("cifar10", path="clean").fingerprint
    folder = "cifar-10-batches-" + ("py" if protocol else "bin")
    write_cifar10(f"unpacked/{folder}", protocol)
    name = "packed/cifar-10-" + ("python" if protocol else "binary")
    archive = shutil.make_archive(name, "gztar", "unpacked", folder)
    for path in ("unpacked", f"unpacked/{folder}", "packed", archive):
        assert task_of("cifar10", path=path).fingerprint == clean
    for root in ("unpacked", "packed"):
        monkeypatch.setenv("FEDRAY_DATA", root)
        assert task_of("cifar10").fingerprint == clean


def test_a_pickle_from_python_2():
    """As the official files are written: text and the array's content are byte strings."""
    content = (
        b"\x80\x02}(U\x04datacnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\x00\x85U\x01b"
        b"\x87R(K\x01K\x01K\x02\x86cnumpy\ndtype\nU\x02u1K\x00K\x01\x87R(K\x03U\x01|NNN"
        b"J\xff\xff\xff\xffJ\xff\xff\xff\xffK\x00tb\x89U\x02\xff\x07tbU\x05names]U\x03catau."
    )
    read = read_plain_pickle(content)
    assert (read["data"].tolist(), read["names"]) == ([[255, 7]], ["cat"])


class Touches:
    def __reduce__(self):
        return open, ("ran", "w")


@pytest.mark.parametrize(
    ("name", "content", "says"),
    [
        ("test_batch", pickle.dumps({"data": Touches()}), "asks to run .*open"),
        ("test_batch", pickle.dumps({"data": np.array([None])}), "not of numbers"),
        ("test_batch", pickle.dumps({"data": np.zeros(3)})[:-9], "no pickle of plain data"),
        ("test_batch", pickle.dumps([1]), "should hold 'data'"),
        ("test_batch.bin", bytes(3074), "no whole number of records"),
        ("test_batch.bin", bytes([10] * 3073), "labels outside 0 to 9"),
    ],
    ids=range(6),
)
def test_bad_cifar_files_are_named_and_run_nothing(name, content, says):
    write_cifar10("set", protocol=4)
    Path("set", name).write_bytes(content)
    with pytest.raises(fedray.InputError, match=f"{name}.*{says}"):
        task_of("cifar10", path="set")
    assert not Path("ran").exists()


def test_missing_cifar_files_say_what_to_put_where(monkeypatch):
    monkeypatch.setenv("FEDRAY_DATA", "data")
    with pytest.raises(fedray.InputError, match=r"(?s)data/cifar100.*cifar-100-binary\.tar\.gz"):
        task_of("cifar100")
    with pytest.raises(fedray.InputError, match="nowhere"):
        task_of("cifar10", path="nowhere")


@pytest.mark.parametrize(("labels", "expected"), [("fine", [99, 30]), ("coarse", [19, 2])])
def test_cifar100_in_both_layouts(labels, expected):
    pixels = np.random.default_rng(0).integers(256, size=(2, 3072), dtype=np.uint8)
    batch = {"data": pixels, "coarse_labels": [19, 2], "fine_labels": [99, 30]}
    names = {"fine": [f"f{n}" for n in range(100)], "coarse": [f"c{n}" for n in range(20)]}
    for folder in ("bin", "py"):
        Path(folder).mkdir()
    for name in ("train", "test"):
        np.column_stack([[19, 2], [99, 30], pixels]).astype("u1").tofile(f"bin/{name}.bin")
        Path("py", name).write_bytes(pickle.dumps(batch))
    Path(f"bin/{labels}_label_names.txt").write_text("\r\n".join(names[labels]) + "\r\n\r\n")
    Path("py/meta").write_bytes(pickle.dumps({f"{labels}_label_names": names[labels]}))
    for folder in ("bin", "py"):
        task = task_of("cifar100", path=folder, labels=labels)
        assert (task.classes, task.splits["test"].labels.tolist()) == (names[labels], expected)
        assert task.splits["test"].inputs.tobytes() == pixels.tobytes()


def medmnist(images=BYTES, labels=LABELS[:, None], names="{split}_{content}", **more):
    arrays = {
        names.format(split=split, content=content, letter=letter): values[rows]
        for split, rows in (("train", np.s_[:400]), ("val", np.s_[400:500]), ("test", np.s_[500:]))
        for content, letter, values in (("images", "X", images), ("labels", "y", labels))
    }
    np.savez("set.npz", **{k: v for k, v in (arrays | more).items() if v is not None})
    return {"data": {"kind": "npz", "path": "set.npz"}} | LEARN


def test_medmnist_keeps_its_three_splits_and_learns():
    outcome = simulate(medmnist())
    splits = outcome.simulation.setup.task.splits
    for split, rows in (
        ("train", np.s_[:400]),
        ("validation", np.s_[400:500]),
        ("test", np.s_[500:]),
    ):
        np.testing.assert_array_equal(splits[split].inputs[:, 0], BYTES[rows])
        np.testing.assert_array_equal(splits[split].labels, LABELS[rows])
    assert outcome.final["accuracy"] > 0.75


@pytest.mark.parametrize(
    "form",
    [
        {"names": "{letter}_{split}"},
        {"labels": LABELS.astype(float)},
        {"labels": np.eye(10)[LABELS]},
        {"images": BYTES[..., None]},
        {"images": BYTES[:, None].astype(float)},
        {"images": BYTES.astype(np.uint16) << 4},
        {"test_labels": LABELS[500:], "notes": np.array([None])},
    ],
)
def test_other_forms_of_npz(form):
    clean = set_up(medmnist()).task.fingerprint
    assert set_up(medmnist(**form)).task.fingerprint == clean


def test_npz_with_colours_last_and_unlabelled_test_images():
    colour = np.stack([BYTES, BYTES // 2, BYTES // 3], axis=-1)
    task = set_up(medmnist(colour, test_labels=None)).task
    np.testing.assert_array_equal(task.splits["test"].inputs[:, 1], BYTES[400:500] // 2)
    assert task.description["left_out"] == {"test_images": "unlabelled"}


@pytest.mark.parametrize(
    ("form", "says"),
    [
        ({"labels": np.ones((600, 14))}, "not one-hot"),
        ({"labels": LABELS / 3}, "should be a class"),
        ({"labels": LABELS.astype(object)}, "plain arrays"),
        ({"images": np.ones((600, 8, 8, 8))}, "Volumes"),
        ({"images": PIXELS - 0.5}, "no known range"),
        ({"test_images": PIXELS[500:]}, "differ in shape or in range"),
        ({"val_labels": LABELS[:7]}, "val_labels has 7 rows"),
        ({"train_labels": None}, "needs arrays such as"),
    ],
)
def test_npz_that_cannot_be_classified_is_refused(form, says):
    with pytest.raises(fedray.InputError, match=says):
        set_up(medmnist(**form))


def leaf(x, y, path="leaf.json", users=range(10), **keys):
    """User u has the rows u, u + 10 and so on."""
    data = {f"user{u}": {"x": list(x[u::10]), "y": list(y[u::10])} for u in users}
    content = {"users": list(data), "num_samples": [len(y) // 10] * len(data), "user_data": data}
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(json.dumps(content, default=lambda value: value.tolist()))
    return {"data": {"kind": "leaf", "path": path, **keys}}


def test_leaf_has_one_client_a_user():
    scenario = leaf(PIXELS.reshape(600, 64), LABELS) | LEARN
    outcome = simulate(scenario)
    setup = outcome.simulation.setup
    assert len(setup.population) == 10 and outcome.final["accuracy"] > 0.8
    for client in range(10):
        held = setup.task.splits["train"].inputs[setup.population.rows_of(client)]
        assert {row.tobytes() for row in held} < {
            r.tobytes() for r in PIXELS[client::10].astype("f4")
        }
    fewer = set_up(scenario, "clients.count=4", "model=cnn")
    assert [len(set(fewer.task.owners[fewer.population.rows_of(c)])) for c in range(4)] == [1] * 4
    chosen = set_up(scenario | {"attackers": attackers("sign_flip", {"values": ["user7"]})})
    assert chosen.population.members(0).tolist() == [7]


def test_leaf_folders_are_merged_whatever_the_order_of_their_files():
    for root, groups in (("one", [range(10)]), ("two/data", [range(9, 3, -1), range(4)])):
        for number, users in enumerate(groups):
            leaf(BYTES[:500].reshape(-1, 64), LABELS[:500], f"{root}/train/{number}.json", users)
            leaf(BYTES[500:].reshape(-1, 64), LABELS[500:], f"{root}/Test/{number}.JSON", users)
    one, two = task_of("leaf", path="one"), task_of("leaf", path="two")
    assert one.fingerprint == two.fingerprint and one.splits["test"].inputs.shape == (100, 1, 8, 8)


def test_leaf_numbers_stay_as_they_are_unless_given_a_shape():
    x = np.random.default_rng(0).random((600, 12), dtype=np.float32)
    task = set_up(leaf(x, LABELS.astype(float))).task
    assert task.image_shape is None and np.isin(task.splits["train"].inputs, x).all()
    assert set_up(leaf(x, LABELS, shape=[3, 2, 2])).task.image_shape == (3, 2, 2)


def test_sent140_is_classified_by_its_text():
    tweets = [
        [str(n), "Mon", "NO_QUERY", "me", f"{n} {'ba' if n % 3 else 'ok'}"] for n in range(200)
    ]
    scenario = leaf(tweets, [int(n % 3 == 0) for n in range(200)])
    scenario |= {"model": {"kind": "char_lstm", "width": 8, "layers": 1}, "rounds": 8}
    assert simulate(scenario, "train={optimizer: adam, lr: 0.05}").final["accuracy"] == 1


def test_shakespeares_overlapping_windows_are_held_out_by_user():
    texts = ["".join(np.random.default_rng(u).choice(list("aA b"), 60)) for u in range(10)]
    places = [(text, start) for start in range(30) for text in texts]
    scenario = leaf([text[n : n + 20] for text, n in places], [text[n + 20] for text, n in places])
    setup = set_up(scenario | {"model": "char_lstm"})
    assert setup.task.classes == [" ", "A", "a", "b"]
    assert setup.population.sizes.tolist() == [30] * 8 and len(setup.task.splits["test"]) == 60


def test_celeba_names_its_images():
    Path("faces").mkdir()
    for row in range(20):
        Image.fromarray(BYTES[row]).save(f"faces/{row}.jpg")
    scenario = leaf([f"{row}.jpg" for row in range(20)], [0, 1, 1, 0] * 5)
    with pytest.raises(fedray.InputError, match="Set `images`"):
        set_up(scenario)
    assert set_up(scenario, "data.images=faces").task.image_shape == (3, 84, 84)


@pytest.mark.parametrize(
    ("x", "y", "says"),
    [
        ([[["a", "b"]]] * 20, [{"target_tokens": []}] * 20, "authored_text"),
        ([[1.0]] * 10 + [[1.0, 2.0]] * 10, [0, 1] * 10, "of one length"),
        ([[1.0], [1.0, 2.0]] * 10, [0, 1] * 10, "differ in the form"),
        ([[None]] * 20, [0, 1] * 10, "missing or infinite"),
        ([[1.0]] * 20, [0, 1] * 5, "two lists of one length"),
        ([[1.0]] * 20, [0.5, 1] * 10, "should be a class"),
        ([[1.0]] * 20, [None, 1] * 10, "should be a class"),
    ],
)
def test_leaf_that_cannot_be_read_is_refused(x, y, says):
    with pytest.raises(fedray.InputError, match=says):
        set_up(leaf(x, y))
