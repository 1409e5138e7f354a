"""Public data sets under FEDRAY_DATA."""

import gzip
import json

import pytest
from support import set_up, shared, simulate

from fedray.core.layout import Layout


def test_real_reddit_comments_load():
    path = shared("reddit-tiny/comments.jsonl.gz")
    authors = {
        json.loads(line)["author"] for line in gzip.decompress(path.read_bytes()).splitlines()
    }
    task = set_up({"data": {"kind": "authored_text", "path": path, "window": 12}}).task
    assert sum(task.description["authors"].values()) == len(authors) == 262


def test_real_acdc_patients_are_split_whole_and_go_to_their_groups():
    data = {"kind": "acdc", "path": shared("acdc"), "size": 32, "validation_fraction": 0.1}
    setup = set_up({"data": data, "clients": {"partition": {"kind": "by", "column": "group"}}})
    task, names = setup.task, setup.task.description["patient_names"]
    assert [len(names[split]) for split in ("train", "validation", "test")] == [42, 6, 12]
    assert len({name for own in names.values() for name in own}) == 60
    assert sum(map(len, task.splits.values())) == 1148 and len(setup.population) == 5
    images, masks = task.splits["train"].inputs[:, 0], task.splits["train"].labels
    assert images.min() == 0 and images.max() == 1
    assert images[masks == 3].mean() > 1.5 * images[masks == 2].mean()
    assert 1.75e6 < Layout.of(setup.scenario.exchange.initial_model(setup)).size < 1.85e6


@pytest.mark.parametrize(
    ("kind", "folder", "train", "test", "rich", "columns"),
    [
        ("adult", "adult", 32_561, 16_281, 7_841 + 3_846, 14),
        ("census", "census-income-kdd", 199_523, 99_762, 12_382 + 6_186, 40),
    ],
)
def test_the_uci_files(kind, folder, train, test, rich, columns):
    shared(folder)
    task = set_up({"data": kind}).task
    assert (len(task.splits["train"]), len(task.splits["test"])) == (train, test)
    assert sum(split.labels.sum() for split in task.splits.values()) == rich
    assert len(task.description["columns"]) == columns


def test_on_adult_the_attack_breaks_the_mean_and_the_chain_holds():
    shared("adult")
    clean = simulate("examples/adult", "attackers=[]", "defense=[]").final
    assert clean["accuracy"] >= 0.84
    assert simulate("examples/adult", "defense=[]").final["balanced_accuracy"] <= 0.55
    defended = simulate("examples/adult").final
    assert defended["balanced_accuracy"] >= clean["balanced_accuracy"] - 0.03


def test_the_cnn_learns_fashion_mnist():
    shared("fashion-mnist")
    scenario = {"data": "fashion_mnist", "rounds": 4, "protocol": {"per_round": 2}}
    scenario |= {"train": {"optimizer": "adam", "lr": 0.003}, "evaluate": {"every": 4}}
    assert simulate(scenario).final["accuracy"] > 0.6


def test_on_adult_sma_breaks_the_mean_and_the_median_holds():
    shared("adult")
    paper = "papers/logit-poisoning", "sweep=null", "rounds=4"
    sma = "attackers.0.schedule=[{attack: sma}]"
    clean = simulate(*paper).final["balanced_accuracy"]
    assert simulate(*paper, sma).final["balanced_accuracy"] < clean - 0.15
    assert simulate(*paper, sma, "defense=[median]").final["balanced_accuracy"] > clean - 0.02


def test_the_real_cifar10_has_the_known_colours():
    data = {"kind": "cifar10", "path": shared("cifar-10-batches-bin")}
    task = set_up({"data": data, "model": "mlp"}).task
    means = task.splits["train"].inputs.mean(axis=(0, 2, 3)) / 255
    assert means == pytest.approx([0.4914, 0.4822, 0.4465], abs=0.005)


@pytest.mark.parametrize("seed", [0, 1, 2])
def test_scaffold_beats_fedavg_on_label_sorted_mnist(seed):
    shared("mnist")
    scenario = {
        "seed": seed,
        "rounds": 30,
        "data": {"kind": "mnist", "max_train_rows": 2000, "max_test_rows": 2000},
        "model": {"kind": "mlp", "hidden": [64]},
        "clients": {"count": 10, "partition": "sorted"},
        "train": {"epochs": 5, "batch_size": 50},
        "evaluate": {"every": 30},
    }
    plain, corrected = (
        simulate(scenario, f"train.algorithm={one}") for one in ("fedavg", "scaffold")
    )
    assert corrected.final["accuracy"] > plain.final["accuracy"] + 0.05
