"""A long run's folder, and resuming it after damage."""

import hashlib
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file
from support import simulate
from support.runs import EVENTFUL, assert_same, stop_after, watched

import fedray
from fedray.runs import files


def test_the_folder_holds_what_the_engine_computed(undisturbed):
    local = simulate(EVENTFUL)
    model = undisturbed.path / "model.safetensors"
    for name, tensor in load_file(model).items():
        np.testing.assert_array_equal(tensor, local.simulation.exchange.result()[name])
    assert undisturbed.summary["model_sha256"] == hashlib.sha256(model.read_bytes()).hexdigest()
    assert undisturbed.final == local.final
    assert undisturbed.updates.norm.tolist() == local.updates.norm.tolist()
    assert undisturbed.clients.attacker_group.notna().sum() == 3
    assert np.stack(undisturbed.clients.label_counts).sum() == 1438


@pytest.mark.parametrize(
    ("name", "damage", "says"),
    [
        (files.STATE, lambda old: old[:-20], "damaged"),
        (files.STATE, lambda old: old[:-1] + bytes([old[-1] ^ 1]), "checksum"),
        (files.ROUNDS, lambda old: b"", "lost rows"),
    ],
)
def test_resume_goes_back_past_a_damaged_checkpoint(undisturbed, name, damage, says, capsys):
    with pytest.raises(KeyboardInterrupt):
        watched(EVENTFUL, stop_after(50), in_process=True)
    path = Path("out", name)
    path.write_bytes(damage(path.read_bytes()))
    assert_same(fedray.resume("out"), undisturbed)
    assert says in capsys.readouterr().err
