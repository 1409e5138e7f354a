"""A workload as the peers see it, from its folder. They run where fedray is not installed."""

import json
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch
from torch import nn


class Federation:
    def __init__(self, folder):
        self.scenario = json.loads(Path(folder, "scenario.yaml").read_text())
        self.arrays = {
            k: torch.from_numpy(v) for k, v in np.load(Path(folder, "clients.npz")).items()
        }
        sizes = self.arrays["sizes"].tolist()
        parts = (self.arrays[name].split(sizes) for name in ("inputs", "labels"))
        self.clients = list(zip(*parts, strict=True))
        self.per_round = self.scenario["protocol"]["per_round"]
        self.rate, self.batch = (self.scenario["train"][key] for key in ("lr", "batch_size"))

    def model(self, kind=nn.Sequential):
        """With the weights that fedray starts from."""
        model = kind(*self._layers())
        nn.utils.vector_to_parameters(self.arrays["weights"].clone(), model.parameters())
        return model

    def _layers(self):
        model = self.scenario["model"]
        if model.get("kind") == "gated":
            return [nn.Linear(64, 128), nn.LayerNorm(128), nn.GLU(), nn.Linear(64, 10)]
        layers, widths = [], [self.arrays["inputs"].shape[1], *model.get("hidden", []), 10]
        if model.get("kind") == "cnn":
            for pair in pairwise([1, 16, 32]):
                layers += [nn.Conv2d(*pair, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)]
            layers, widths = [*layers, nn.Flatten()], [32 * 7 * 7, 64, 10]
        return [
            *layers,
            *(one for pair in pairwise(widths) for one in (nn.Linear(*pair), nn.ReLU())),
        ][:-1]

    @torch.no_grad()
    def accuracy(self, model):
        found = model(self.arrays["test_inputs"]).argmax(dim=1)
        return (found == self.arrays["test_labels"]).float().mean().item()

    def conclude(self, round_ends, model):
        seconds = round_ends[-1] - round_ends[0]
        rate = (len(round_ends) - 1) * self.per_round / seconds if seconds else None
        figures = {"rate": rate, "seconds": seconds, "accuracy": self.accuracy(model)}
        print(json.dumps(figures | {"first_round_at": round_ends[0]}), flush=True)
