"""Images with a class to predict."""

from fedray.tasks.images import cifar
from fedray.tasks.images import idx
from fedray.models import convolutional
from fedray.tasks.images import npz
from fedray.tasks.images import own
from fedray.tasks.images import triggers

__all__ = ["cifar", "idx", "networks", "npz", "own", "triggers"]
