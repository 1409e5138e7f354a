"""Where the runs lie that come before a run, and how their models join it."""

import json
from dataclasses import replace
from hashlib import sha256
from pathlib import Path

from fedray.core.errors import RunError
from fedray.config.setup import Setup
from fedray.runs import files
from fedray.runs.reader import Run, stored_model
from fedray.runs.writer import decisive


def pretraining_folder(root: Path, earlier: Setup) -> Path:
    """Named by what its model depends on, so that runs under one root share it."""
    content = decisive(earlier.scenario, with_paths=False) | {"evaluate": None, "backdoor": None}
    content["data"] = earlier.data_fingerprint
    digest = sha256(json.dumps(content).encode()).hexdigest()
    return root / files.PRETRAINED / f"{earlier.scenario.name}-{digest[:12]}"


def with_pretrained(setup: Setup, root: Path) -> Setup:
    models = {}
    for slot, earlier in setup.pretraining.items():
        folder = pretraining_folder(root, earlier)
        if (run := Run(folder)).status != "finished":
            raise RunError(f"the run in {folder} is {run.status}: {run.summary['reason']}.")
        models[slot] = stored_model(folder)
    if not models:
        return setup
    initial, surrogate = models.get("initial", setup.initial), models.get("surrogate")
    return replace(setup, pretraining={}, initial=initial, surrogate=surrogate)
