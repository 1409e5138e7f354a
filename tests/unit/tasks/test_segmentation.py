"""The scans' readers, and Dice."""

import shutil
from pathlib import Path

import nibabel
import numpy as np
import pytest
import torch
from support import set_up, simulate
from support.phantoms import cardiac_scenario, save, write_acdc

import fedray
from fedray.tasks.segmentation.layouts import acdc_patients, mnms_patients
from fedray.tasks.segmentation.task import SegmentationTask, Volume
from fedray.tasks.task import Examples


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
