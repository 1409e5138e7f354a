"""Models that are no built-in kind, to test the paths that users' own models take."""

import torch
from torch import nn

from fedray.models.base import Model


class Convolutional(Model):
    kind: str = "test_cnn"

    def build(self, task):
        return nn.Sequential(
            nn.Unflatten(1, (1, 8, 8)),
            nn.Conv2d(1, 6, 3),
            nn.GroupNorm(2, 6),
            nn.GELU(),
            nn.Dropout(0.2),
            nn.Conv2d(6, 5, 3),
            nn.Flatten(),
            nn.Linear(80, 10),
        )


class Tied(Model):
    kind: str = "test_tied"

    def build(self, task):
        first, second = nn.Linear(64, 64, bias=False), nn.Linear(64, 64, bias=False)
        second.weight = first.weight
        return nn.Sequential(first, nn.Tanh(), second, nn.Linear(64, 10)).bfloat16()


class RowReader(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.head = nn.LSTM(8, 6, batch_first=True), nn.Linear(6, 10)

    def forward(self, inputs):
        return self.head(self.lstm(inputs.view(-1, 8, 8))[0][:, -1])


class Recurrent(Model):
    kind: str = "test_lstm"

    def build(self, task):
        return RowReader()


class Jitter(nn.Linear):
    def forward(self, inputs):
        return super().forward(inputs + self.training * 0.1 * torch.randn_like(inputs))


class Noisy(Model):
    kind: str = "test_noisy"

    def build(self, task):
        return Jitter(64, 10)
