"""A run's folder, and resuming from it."""

from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file
from support import attackers, in_process, tiny
from support.runs import stop_after, watched

import fedray
from fedray.runs import files


def test_resume_refuses_what_would_give_another_run():
    table = "x,y\n" + "".join(f"{i},{i % 2}\n" for i in range(200))
    Path("t.csv").write_text(table)
    with pytest.raises(KeyboardInterrupt):
        watched(
            tiny(rounds=5000, data={"path": "t.csv", "label": "y"}), stop_after(1), in_process=True
        )
    for path, damage, says in (
        (Path("t.csv"), lambda old: old + b"7,1\n", "data has changed"),
        (Path("out/scenario.yaml"), lambda old: old.replace(b"0.05", b"0.5"), "was changed"),
    ):
        original = path.read_bytes()
        path.write_bytes(damage(original))
        with pytest.raises(fedray.InputError, match=says):
            in_process.resume("out")
        path.write_bytes(original)


def test_a_run_is_never_overwritten(undisturbed):
    before = {path: path.read_bytes() for path in undisturbed.path.iterdir() if path.is_file()}
    with pytest.raises(fedray.InputError, match="already holds a run"):
        in_process.run(tiny(), undisturbed.path)
    assert in_process.resume(undisturbed.path).status == "finished"
    assert before == {path: path.read_bytes() for path in before}
    assert [in_process.run(tiny(name="../a b")).path.name for _ in range(2)] == ["a-b", "a-b-2"]


def test_a_diverged_run_keeps_its_last_good_state():
    run = in_process.run(tiny(rounds=50, attackers=attackers({"kind": "sign_flip", "scale": 1e15})))
    assert run.status == "diverged" and run.summary["rounds"] < 50
    assert (run.path / files.STATE).exists()
    assert all(np.isfinite(value).all() for value in load_file(run.path / files.MODEL).values())
    assert "NaN" not in (run.path / files.ROUNDS).read_text()
