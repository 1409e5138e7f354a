"""Faults beyond killed processes, which test_actors.py and chaos.py cover."""

import errno
from pathlib import Path

import pytest
from support import attackers, in_process, tiny

import fedray
from fedray.runs import files
from fedray.runs.writer import RunWriter

FAULTY = """
import os, torch
from fedray.extend import Attack

class Faulty(Attack):
    '''Fails while it trains, and counts how often.'''
    kind: str = "faulty"
    how: str
    tally: str

    def poison(self, inputs, labels, view):
        with open(self.tally, "a") as tally:
            tally.write("x")
        if self.how == "die":
            os._exit(1)
        return torch.empty(2**58) if self.how == "hog" else 1 / 0
"""


@pytest.mark.parametrize(
    ("how", "says", "tries"),
    [
        ("raise", r'(?s)faulty.py", line 16, in poison.*ZeroDivisionError', 1),
        ("hog", "out of memory.*train.batch_size", 1),
        ("die", "died 4 times on one job", 4),
    ],
)
def test_a_failing_job_ends_the_run_with_its_cause(tmp_path, how, says, tries):
    Path("faulty.py").write_text(FAULTY)
    attack = {"kind": "faulty", "how": how, "tally": str(tmp_path / "tally")}
    groups = attackers(attack, {"count": 1}, rounds=2, per_round=1)
    with pytest.raises(fedray.RunError, match=says):
        fedray.run(tiny(plugins=["faulty.py"], attackers=groups), "out")
    assert fedray.load("out").status == "failed" and Path("tally").read_text() == "x" * tries


@pytest.mark.parametrize("on_ray", [True, False])
@pytest.mark.parametrize("name", [files.ROUNDS, files.UPDATES + files.PARTIAL, files.STATE])
def test_a_full_disk_stops_the_run_so_that_it_resumes(name, on_ray, monkeypatch):
    scenario, record = tiny(rounds=6, checkpoint={"every": 2}), RunWriter.record
    path, aside = Path("out", name), Path("aside")

    def no_room(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    def filling(writer, progress):
        if progress.rounds[-1]["round"] == 4 and name == files.STATE:
            patch.setattr(files, "save_file", no_room)
        elif progress.rounds[-1]["round"] == 4:
            if path.exists():
                path.rename(aside)
            path.symlink_to("/dev/full")
        record(writer, progress)

    with monkeypatch.context() as patch, pytest.raises(fedray.RunError, match="No space left"):
        patch.setattr(RunWriter, "record", filling)
        fedray.run(scenario, "out", in_process=not on_ray)
    if aside.exists():
        aside.replace(path)
    resumed = in_process.resume("out")
    assert resumed.rounds["round"].tolist() == [1, 2, 3, 4, 5, 6]
    assert resumed.summary["model_sha256"] == in_process.run(scenario).summary["model_sha256"]
