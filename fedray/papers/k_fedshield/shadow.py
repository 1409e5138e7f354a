"""Training k-FedShield's detector on the loss curves of shadow runs."""

from pathlib import Path

import numpy as np
import pandas as pd

from fedray.core.errors import InputError
from fedray.papers.k_fedshield.detector import SHORTEST_CURVE, Detector
from fedray.runs import files
from fedray.runs.reader import Run


def train_detector(runs: list[Run], out: Path) -> str:
    if out.exists():
        raise InputError(f"{out} exists already. Choose another name.")
    if not runs:
        raise InputError("no shadow run has ended.")
    updates = pd.concat([run.updates for run in runs]).dropna(subset="loss_curve")
    usable = [
        len(one) >= SHORTEST_CURVE and np.isfinite(one).all() for one in updates["loss_curve"]
    ]
    updates = updates.loc[usable]
    attacked = updates["attack"].notna().to_numpy()
    if attacked.all() or not attacked.any():
        raise InputError(
            f"the shadow runs need honest and attacked curves of at least {SHORTEST_CURVE} steps. "
            "Give them attackers, and `train: {report_losses: true}`."
        )
    shadows = sorted({(run.data["sha256"], run.scenario["seed"]) for run in runs})
    detector = Detector.fit(list(updates["loss_curve"]), attacked, shadows)
    with files.replacing(out) as partial:
        partial.write_bytes(detector.to_bytes())
    return (
        f"{out}: trained on {attacked.sum():,} attacked and {(~attacked).sum():,} honest curves "
        f"from {len(runs):,} runs"
    )
