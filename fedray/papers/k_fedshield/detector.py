"""Detecting poisoned clients by their loss curves, with trained MLPs or without labels."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from hashlib import sha256
from itertools import combinations
from pathlib import Path
from typing import Literal

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.numpy import load, save
from torch import nn

from fedray.core.arrays import Array
from fedray.core.errors import InputError
from fedray.core.layout import assign, flatten
from fedray.core.streams import stream, torch_seeded

Feature = Literal["level", "first", "second"]
FEATURES: tuple[Feature, ...] = ("level", "first", "second")
"""A feature's index is the order of its differences."""
SHORTEST_CURVE = 3
POINTS, WIDTH, STEPS = 16, 32, 300
MAD_TO_DEVIATION = 1.4826
FORMAT = 1


def deviations(curves: Sequence[Array], features: Sequence[Feature]) -> Array:
    """How many robust deviations each curve lies above the median in mean, slope or curvature."""
    table = np.array([(c.mean(), np.diff(c).mean(), np.abs(np.diff(c, 2)).mean()) for c in curves])
    values = table[:, [FEATURES.index(feature) for feature in features]]
    excess = values - np.median(values, axis=0)
    spread = MAD_TO_DEVIATION * np.median(np.abs(excess), axis=0)
    with np.errstate(all="ignore"):
        largest: Array = np.where(excess == 0, 0, excess / spread).max(axis=1)
    return largest


@dataclass(frozen=True)
class Detector:
    """A three-layer MLP for each choice of features. It sees one curve, and never a client's id."""

    arrays: dict[str, Array]
    shadows: list[tuple[str, int]]
    """The data's fingerprint and the seed of each run that it learned from."""

    @classmethod
    def fit(
        cls, curves: Sequence[Array], attacked: Array, shadows: list[tuple[str, int]]
    ) -> "Detector":
        arrays: dict[str, Array] = {}
        targets = torch.tensor(attacked, dtype=torch.float32)
        loss = nn.BCEWithLogitsLoss(pos_weight=(1 - targets).sum() / targets.sum())
        for features in (chosen for size in (1, 2, 3) for chosen in combinations(FEATURES, size)):
            values, name = _inputs(curves, features), "+".join(features)
            scale = np.stack([values.mean(axis=0), values.std(axis=0) + 1e-9])
            inputs, network = torch.from_numpy((values - scale[0]) / scale[1]), _mlp(values)
            optimizer = torch.optim.Adam(network.parameters(), lr=0.01, weight_decay=0.01)
            for _ in range(STEPS):
                optimizer.zero_grad()
                loss(network(inputs)[:, 0], targets).backward()
                optimizer.step()
            arrays |= {f"{name}.scale": scale, f"{name}.weights": flatten(network).numpy()}
        return cls(arrays, shadows)

    @torch.no_grad()
    def logits(self, curves: Sequence[Array], features: Sequence[Feature]) -> Array:
        features = [feature for feature in FEATURES if feature in features]
        values, name = _inputs(curves, features), "+".join(features)
        (mean, deviation), network = self.arrays[f"{name}.scale"], _mlp(values)
        assign(network, self.arrays[f"{name}.weights"])
        logits: Array = network(torch.from_numpy((values - mean) / deviation))[:, 0].numpy()
        return logits

    def to_bytes(self) -> bytes:
        notes = json.dumps({"format": FORMAT, "shadows": self.shadows}).encode()
        return save({**self.arrays, "notes": np.frombuffer(notes, dtype=np.uint8)})

    @property
    def digest(self) -> str:
        return sha256(self.to_bytes()).hexdigest()

    @classmethod
    def read(cls, path: Path) -> "Detector":
        try:
            arrays = load(path.read_bytes())
            notes = json.loads(arrays.pop("notes").tobytes())
            if notes["format"] != FORMAT:
                raise ValueError("another release wrote it")
            return cls(arrays, [(data, seed) for data, seed in notes["shadows"]])
        except (OSError, SafetensorError, KeyError, ValueError) as error:
            raise InputError(
                f"can't read {path} ({error}). `fedray detector` makes one."
            ) from error


def _inputs(curves: Sequence[Array], features: Sequence[Feature]) -> Array:
    """Take differences before resampling the curves to one length, which would smooth them."""

    def sampled(values: Array) -> Array:
        return values.take(np.linspace(0, len(values) - 1, POINTS).round().astype(int))

    orders = [FEATURES.index(feature) for feature in features]
    rows = [np.concatenate([sampled(np.diff(curve, n)) for n in orders]) for curve in curves]
    return np.array(rows, dtype=np.float32)


def _mlp(values: Array) -> nn.Module:
    with torch_seeded(stream(0, "detector")):
        hidden = nn.Linear(values.shape[1], WIDTH), nn.ReLU(), nn.Linear(WIDTH, WIDTH), nn.ReLU()
        return nn.Sequential(*hidden, nn.Linear(WIDTH, 1))
