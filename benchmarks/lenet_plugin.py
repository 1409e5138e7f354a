"""A user's own CNN, written as tutorials write it."""

import torch.nn.functional as F
from torch import nn

from fedray.extend import Model


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv1, self.conv2 = nn.Conv2d(1, 6, 5, padding=2), nn.Conv2d(6, 16, 5)
        self.fc1, self.fc2, self.fc3 = nn.Linear(400, 120), nn.Linear(120, 84), nn.Linear(84, 10)

    def forward(self, x):
        x = F.max_pool2d(F.relu(self.conv1(x)), 2)
        x = F.max_pool2d(F.relu(self.conv2(x)), 2)
        x = F.relu(self.fc1(x.view(-1, 400)))
        return self.fc3(F.relu(self.fc2(x)))


class LeNet(Model):
    """LeCun et al., "Gradient-Based Learning Applied to Document Recognition"."""

    kind: str = "lenet"

    def build(self, task):
        return Network()
