"""The scans' readers, Dice, and poisoning of images."""

import shutil
from pathlib import Path

import nibabel
import numpy as np
import pytest
import torch
from support.phantoms import cardiac_scenario, save, write_acdc
from support import attackers, set_up, shared, simulate, tiny

import fedray
from fedray.core.layout import Layout
from fedray.policies.attacks.perturbations import carlini_wagner, gradient_ascent
from fedray.tasks.segmentation.layouts import acdc_patients, mnms_patients
from fedray.tasks.segmentation.task import SegmentationTask, Volume
from fedray.tasks.task import Examples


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


def test_the_same_heart_reads_alike_from_both_layouts(hearts):
    first, second = acdc_patients(hearts / "acdc")[0], mnms_patients(hearts / "mnms")[0]
    for one, other in zip(first.scans, second.scans, strict=True):
        for ours, theirs in zip(first.read(one), second.read(other), strict=True):
            np.testing.assert_array_equal(ours, theirs)


OBLIQUE = np.array([[1.2, -0.9, 0, 30], [0.9, 1.2, 0, -20], [0, 0, 10, 5], [0, 0, 0, 1]])


@pytest.mark.parametrize("affine", [np.eye(4), OBLIQUE])
@pytest.mark.parametrize("turn", [[[0, -1], [1, 1], [2, 1]], [[2, 1], [0, -1], [1, -1]]])
def test_a_mask_in_another_orientation_is_turned_to_its_image(affine, turn):
    [patient] = acdc_patients(write_acdc(Path("acdc"), count=1))
    scan, rng = patient.scans[0], np.random.default_rng(0)
    mask = rng.integers(4, size=(20, 16, 3), dtype=np.uint8)
    save(scan.image, rng.random(mask.shape), affine)
    nibabel.save(nibabel.Nifti1Image(mask, affine).as_reoriented(np.array(turn)), scan.mask)
    np.testing.assert_array_equal(patient.read(scan)[1], mask.transpose(2, 0, 1))


def test_a_mask_whose_header_was_lost_is_not_turned_unasked():
    [patient] = acdc_patients(write_acdc(Path("acdc"), count=1))
    scan = patient.scans[0]
    image, mask = (volume.transpose(1, 2, 0).astype("f4") for volume in patient.read(scan))
    expected, mirrored = mask.transpose(2, 0, 1), np.diag([-1, -1, 1, 1])
    save(scan.mask, mask, mirrored)
    with pytest.raises(fedray.InputError, match="mask_axes"):
        patient.read(scan)
    np.testing.assert_array_equal(patient.read(scan, "image")[1], expected)
    np.testing.assert_array_equal(patient.read(scan, "header")[1], expected[:, ::-1, ::-1])
    save(scan.image, image, mirrored)
    save(scan.mask, mask)
    np.testing.assert_array_equal(patient.read(scan)[1], expected)


def test_both_sets_run_together_with_a_client_a_site(hearts):
    sites = ["acdc DCM", "acdc RV", "mnms 1", "mnms 2", "mnms 3"]
    data = {"kind": "acdc_and_mnms", "acdc": hearts / "acdc", "mnms": hearts / "mnms", "size": 16}
    clients = {"partition": {"kind": "by", "column": "site"}}
    outcome = simulate(cardiac_scenario(hearts, data=data | {"sites": sites}, clients=clients))
    setup = outcome.simulation.setup
    assert [set(setup.task.owners[setup.population.rows_of(c)]) for c in range(5)] == [
        {site} for site in sites
    ]
    tested = setup.task.description["patient_names"]["test"]
    assert tested[1:] == ["A12B", "A13B", "A14B"] and {"dice_acdc", "dice_mnms"} < set(
        outcome.final
    )


def test_official_test_patients_are_the_test_set_however_the_folder_is_named(hearts):
    root = write_acdc(Path("ACDC/database"), count=5, tests=2)
    (root / "training/patient001/Info.cfg").write_bytes(
        b"\xef\xbb\xbfES:12\r\nED: 1\r\nGroup: HCM \r\n"
    )
    (root / "training/MANDATORY_CITATION.md").touch()
    task = set_up(cardiac_scenario(hearts), "data.path=ACDC").task
    assert task.description["patient_names"]["test"] == ["patient006", "patient007"]


@pytest.mark.parametrize(
    ("damage", "says"),
    [
        (lambda file: file.unlink(), "can't read .*frame12_gt"),
        (lambda file: file.write_bytes(file.read_bytes()[:60]), "can't read .*frame12_gt"),
        (lambda file: save(file, np.full((20, 16, 3), 4, np.uint8)), "labels from 0 to 3"),
        (lambda file: save(file, np.ones((20, 16, 2), np.uint8)), "same stack"),
        (lambda file: file.with_name("Info.cfg").write_text("Group: RV"), "`ED` and `ES`"),
    ],
)
def test_damaged_scans_are_refused_by_name(hearts, damage, says):
    shutil.copytree(hearts / "acdc", "acdc")
    damage(Path("acdc/training/patient002/patient002_frame12_gt.nii.gz"))
    with pytest.raises(fedray.InputError, match=says):
        set_up(cardiac_scenario(Path()))


def test_dice_is_over_each_volume_and_then_averaged():
    true = np.array([[1, 1, 2, 3], [1, 0, 0, 0], [1, 2, 2, 0]], np.uint8)[:, None]
    found = np.array([[1, 0, 2, 3], [1, 1, 0, 3], [0, 2, 0, 0]])[:, None]
    outputs = np.eye(4, dtype=np.float32)[found].transpose(0, 3, 1, 2)
    volumes = {"test": [Volume("acdc", "a", "ED", 2), Volume("acdc", "b", "ED", 1)]}
    task = SegmentationTask({"test": Examples(outputs, true)}, list("0abc"), (), volumes=volumes)
    metrics = task.evaluate(torch.nn.Identity(), "test")
    by_hand = [(4 / 6 + 0) / 2, (1 + 2 / 3) / 2, 2 / 3]
    assert [metrics[f"dice_{name}"] for name in "abc"] == pytest.approx(by_hand)
    assert metrics["dice"] == pytest.approx(np.mean(by_hand))


@pytest.mark.parametrize(
    ("change", "says"),
    [
        ("model=cnn", "a class for each pixel"),
        ("model.channels=[4, 4, 4, 4, 4, 4]", "multiple of 32"),
        ("backdoor=patch", "one class a row"),
        ("clients.partition={kind: by, column: center}", "Did you mean 'centre'"),
        ("defense=[fedrbn]", "norm: dual"),
    ],
)
def test_what_cannot_work_on_scans_is_refused(hearts, change, says):
    with pytest.raises(fedray.InputError, match=says):
        set_up(cardiac_scenario(hearts), change)


def test_steps_and_margins_by_hand():
    images, slopes = torch.tensor([[0.5, 0.98, 0.5]]), torch.tensor([2.0, 3.0, -1.0])
    stepped = gradient_ascent(lambda x: x @ slopes, images, images, epsilon=0.1, step=0.04, steps=4)
    torch.testing.assert_close(stepped, torch.tensor([[0.6, 1.0, 0.4]]))
    # (x - 0.5)^2 + 0.2 x max(x - 0.1, 0) is least at 0.4.
    found = carlini_wagner(
        lambda x: torch.cat([x, 0 * x + 0.1], 1), images[:, :1], torch.tensor([0]), 0.2, 300, 0.01
    )
    assert found.item() == pytest.approx(0.4, abs=0.002)


@pytest.mark.parametrize("kind", ["fgsm", "pgd", "cw"])
def test_poisoned_images_stay_in_bounds_and_fool_the_surrogate(hearts, kind):
    attack = {"kind": kind, "labels": "predicted"} | ({"epsilon": 0.15} if kind != "cw" else {})
    attacker_group = attackers(attack, {"ids": [1]})
    simulation = simulate(
        cardiac_scenario(hearts, attackers=attacker_group, surrogate={"rounds": 4})
    ).simulation
    train, rows = simulation.setup.task.splits["train"], simulation.setup.population.rows_of(1)
    poisoned = simulation.scheduler.states[1]["attacks"][kind]
    change = np.abs(poisoned["inputs"] - train.inputs[rows]).max()
    assert poisoned["inputs"].min() >= 0 and poisoned["inputs"].max() <= 1
    assert change > 0 if kind == "cw" else change == pytest.approx(0.15, abs=1e-6)

    clean = attackers({"kind": "fgsm", "epsilon": 0, "labels": "predicted"}, {"ids": [1]})
    scheduler = simulate(
        cardiac_scenario(hearts, attackers=clean, surrogate={"rounds": 4})
    ).simulation.scheduler
    before = scheduler.states[1]["attacks"]["fgsm"]["labels"] != train.labels[rows]
    assert (poisoned["labels"] != train.labels[rows]).mean() > before.mean() + 0.02


def test_poison_with_no_strength_and_true_labels_is_the_clean_run():
    run = tiny(train={"path": "one_by_one"})
    poisoned = simulate(run | {"attackers": attackers({"kind": "fgsm", "epsilon": 0})})
    assert poisoned.updates.attack.notna().any() and poisoned.bits == simulate(run).bits


def test_a_poisoned_cell_forks_from_its_clean_twin():
    attacker_group = attackers({"kind": "fgsm", "labels": "predicted"}, {"count": 6}, rounds="3-")
    study = fedray.sweep(tiny(sweep={"attackers": {"none": [], "fgsm": attacker_group}}))
    assert study.cells[1]["twin"] == 0 and study.runs[1].summary["shared_rounds"] == 2
    assert study.runs[1].final == simulate(tiny(attackers=attacker_group)).final
