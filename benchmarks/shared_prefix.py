"""A study with an 80-round warm-up and 8 cells of 20 more, with and without sharing.

Each side is the whole command, from launch to exit. It needs the Adult files.
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import fedray

STUDY = {
    "extends": "examples/adult",
    "rounds": 100,
    "model": {"hidden": [256, 128]},
    "train": {"epochs": 3},
    "attackers": [
        {"clients": {"fraction": 0.2}, "schedule": [{"rounds": "81-", "attack": "sign_flip"}]}
    ],
    "sweep": {"attackers.0.schedule.0.attack.scale": [1, 2, 3, 4, 5, 6, 7, 8]},
    "defense": [{"kind": "clip", "bound": 5}],
}


def timed(study, out, flag):
    started = time.perf_counter()
    command = [sys.executable, "-m", "fedray", "sweep", study, "--out", out, flag]
    subprocess.run(command, check=True, capture_output=True)
    return time.perf_counter() - started, fedray.load(out).results["model_sha256"].tolist()


with tempfile.TemporaryDirectory() as folder:
    study = Path(folder, "study.yaml")
    study.write_text(json.dumps(STUDY))
    alone, alone_hashes = timed(study, Path(folder, "alone"), "--no-share")
    shared, shared_hashes = timed(study, Path(folder, "shared"), "--share")
print(f"alone {alone:.0f} s, shared {shared:.0f} s: {shared / alone:.2f} of the time")
print(f"equal hashes: {alone_hashes == shared_hashes}; {len(set(shared_hashes))} different models")
