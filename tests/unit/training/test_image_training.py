"""Normalisation, augmentation and learning-rate decay."""

from pathlib import Path

import numpy as np
import pytest
import torch
from sklearn.datasets import load_digits
from support import attackers, set_up, simulate, tiny
from support.phantoms import cardiac_scenario

import fedray
from fedray.core.jobs import Job
from fedray.tasks.images.triggers import PatchTrigger
from fedray.training.augmentation import augment, draw_augmentation
from fedray.training.settings import Train

BOTH = {"augment": ["crop", "flip"]}
PLUGIN = """
from torch import nn
from fedray.extend import Model, SelfTrained

class Own(Model):
    kind: str = "own"
    self_trained: bool = False

    def build(self, task):
        return (Trains if self.self_trained else Net)()

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.head = nn.Linear(192, 10)

    def forward(self, images):
        self.seen = images
        return self.head(images.flatten(1))

class Trains(Net, SelfTrained):
    pass
"""


def coloured(normalize, **changes):
    digits = load_digits()
    planes = [digits.images[:200] * factor for factor in (15, 8, 0)]
    np.savez("set.npz", images=np.stack(planes, 1).astype("u1"), labels=digits.target[:200])
    return tiny(data={"kind": "npz", "path": "set.npz", "normalize": normalize}, **changes)


def test_a_plugins_model_gets_normalised_images_and_attacks_get_pixels():
    Path("own.py").write_text(PLUGIN)
    setup = set_up(coloured(True, plugins=["own.py"], model="own"))
    inputs, _ = setup.task.batch(setup.task.splits["train"], np.arange(160))
    model = setup.scenario.exchange.initial_model(setup)
    model(inputs)
    assert inputs.min() == 0 and inputs.max() == pytest.approx(240 / 255)
    assert model.seen.mean(dim=(0, 2, 3)).tolist() == pytest.approx([0, 0, 0], abs=1e-3)
    assert model.seen.std(dim=(0, 2, 3)).tolist() == pytest.approx([1, 1, 0], abs=1e-3)
    with pytest.raises(fedray.InputError, match=r"data\.normalize.*Normalise in the model"):
        set_up(coloured(True, plugins=["own.py"], model={"kind": "own", "self_trained": True}))


def test_given_constants_are_used_on_both_paths_and_stored():
    scenario = coloured({"mean": [0.5], "std": [0.5, 0.25, 1]})
    stacked, alone = (simulate(scenario, f"train.path={p}") for p in ("stacked", "one_by_one"))
    np.testing.assert_allclose(stacked.versions[-1], alone.versions[-1], atol=1e-5)
    server, white = alone.simulation.exchange, torch.ones(1, 3, 8, 8)
    scaled = white * torch.tensor([1, 2, 0.5]).view(3, 1, 1)
    model = server.current_model()
    torch.testing.assert_close(model(white), torch.nn.Sequential(*model)(scaled))
    assert server.result()["pixel_std"].ravel().tolist() == [0.5, 0.25, 1]
    with pytest.raises(fedray.InputError, match=r"normalize\.mean.*3 channel"):
        set_up(coloured({"mean": [0.5, 0.5], "std": [1]}))
    with pytest.raises(fedray.InputError, match=r"data\.normalize\.mean\.0: should be less"):
        set_up(coloured({"mean": [125], "std": [1]}))


def test_crop_and_flip_give_every_window_of_the_padded_image_evenly():
    image = np.random.default_rng(0).random((2, 32, 32), dtype=np.float32)
    padded = np.pad(image, [(0, 0), (4, 4), (4, 4)])
    windows = [padded[:, y : y + 32, x : x + 32] for y in range(9) for x in range(9)]
    mirrored = [window[..., ::-1] for window in windows]
    batch, labels = torch.from_numpy(image).expand(3000, -1, -1, -1), torch.arange(3000)
    for names, expected in [
        (["crop"], windows),
        (["flip"], [image, image[..., ::-1]]),
        (["crop", "flip"], windows + mirrored),
    ]:
        changed, kept = augmented(names, batch, labels)
        number = {one.tobytes(): place for place, one in enumerate(expected)}
        counts = np.bincount([number[one.tobytes()] for one in changed.numpy()])
        mean = 3000 / len(expected)
        assert len(counts) == len(expected) and np.abs(counts - mean).max() < 4 * mean**0.5
        assert torch.equal(kept, labels)


def augmented(names, images, labels):
    draws = draw_augmentation(names, images.shape[1:], np.random.default_rng(1), len(images))
    return augment(names, images.shape[1:], torch.from_numpy(draws), images, labels)


def test_a_mask_moves_with_its_image(hearts):
    masks = torch.from_numpy(np.random.default_rng(0).integers(4, size=(5, 16, 16)))
    images, moved = augmented(["crop", "flip"], masks[:, None] / 4, masks)
    assert torch.equal(images[:, 0] * 4, moved) and not torch.equal(moved, masks)
    scenario = cardiac_scenario(hearts, rounds=1)
    assert simulate(scenario, "train.augment=[flip]").bits != simulate(scenario).bits


def test_augmented_runs_agree_across_actors_restarts_and_paths():
    scenario = tiny(train=BOTH, protocol={"kind": "fedbuff", "buffer": 4}, backdoor="patch")
    scenario |= {"attackers": attackers("backdoor")}
    outcome = simulate(scenario)
    assert simulate(scenario, actors=2, restart_every=1).bits == outcome.bits
    assert simulate(scenario, "train.augment=[]").bits != outcome.bits
    alone = simulate(scenario, "train.path=one_by_one")
    np.testing.assert_allclose(alone.versions[-1], outcome.versions[-1], atol=1e-5)
    assert simulate(scenario, "model=cnn", actors=3).bits == simulate(scenario, "model=cnn").bits


@pytest.mark.parametrize("path", ["stacked", "one_by_one"])
def test_the_trigger_is_stamped_after_augmentation(path, monkeypatch):
    seen, stamp = [], PatchTrigger.stamp

    def noting(trigger, inputs, part=(0, 1)):
        seen.append(inputs.clone())
        return stamp(trigger, inputs, part)

    planted = attackers({"kind": "backdoor", "share": 1}, {"ids": [0]})
    setup = set_up(tiny(train=BOTH | {"path": path}, backdoor="patch", attackers=planted))
    setup.task.splits["train"].inputs[:] = 0.5
    server = setup.scenario.exchange.server(setup)
    monkeypatch.setattr(PatchTrigger, "stamp", noting)
    attacked = Job(arrives_at=0, serial=1, client=0, number=0, dispatched_round=1, entry=0)
    server.clients()("cpu").work([attacked], {0: server.version})
    # Only a crop brings in black pixels.
    assert torch.cat(seen).unique().tolist() == [0, 0.5]


def test_the_trusted_update_is_augmented_too():
    def trusted(*changes):
        setup = set_up(tiny(), "data.trusted_fraction=0.1", *changes)
        return setup.scenario.exchange.server(setup).server_model().trusted_update(0, 1)

    assert not torch.equal(trusted("train.augment=[flip]"), trusted())
    assert torch.equal(trusted("train.augment=[flip]"), trusted("train.augment=[flip]"))


def test_augmenting_what_is_no_image_is_refused():
    Path("t.csv").write_text("x,y\n" + "".join(f"{i / 7},{i % 2}\n" for i in range(99)))
    scenario = tiny(data={"kind": "table", "path": "t.csv", "label": "y"})
    with pytest.raises(fedray.InputError, match=r"attackers\.0\.train\.augment: changes images"):
        set_up(scenario | {"attackers": attackers("sign_flip", group={"train": BOTH})})


@pytest.mark.parametrize(
    ("decay", "expected"),
    [
        ("none", [1, 1, 1, 1, 1, 1]),
        ("linear", [1, 5 / 6, 4 / 6, 3 / 6, 2 / 6, 1 / 6]),
        ("cosine", [1, 0.9330127, 0.75, 0.5, 0.25, 0.0669873]),
        ({"kind": "step", "at": [4, 2], "factor": 0.5}, [1, 1, 0.5, 0.5, 0.25, 0.25]),
    ],
)
def test_decay(decay, expected):
    train = Train(lr=2, decay=decay)
    assert [train.mean_rate(done, 6, steps=3) / 2 for done in range(6)] == pytest.approx(expected)


def test_a_job_decays_by_its_round_of_dispatch_and_groups_inherit_it():
    scenario = tiny(protocol={"kind": "fedbuff", "buffer": 3}, rounds=8)
    scenario |= {"train": {"decay": {"kind": "step", "at": [2], "factor": 0}}}
    group = "clients.groups=[{clients: {count: 6}, train: {epochs: 2}}]"
    log = simulate(scenario, group).simulation.workers.log
    moved = {(upload.job.version < 2, bool(upload.values.any())) for upload in log}
    assert moved == {(True, True), (False, False)}
