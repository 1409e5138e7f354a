"""Images with a class to predict."""

from fedray.tasks.images import cifar, idx, networks, npz, own, triggers

__all__ = ["cifar", "idx", "networks", "npz", "own", "triggers"]
