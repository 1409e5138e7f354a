"""A user's own model, which fedray has no special path for."""

from torch import nn

from fedray.extend import Model


class Gated(Model):
    """A gated linear unit behind LayerNorm."""

    kind: str = "gated"

    def build(self, task):
        return nn.Sequential(nn.Linear(64, 128), nn.LayerNorm(128), nn.GLU(), nn.Linear(64, 10))
