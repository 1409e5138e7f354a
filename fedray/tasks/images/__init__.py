"""Images with a class to predict."""

from fedray.tasks.images import idx, networks, own, triggers

__all__ = ["idx", "networks", "own", "triggers"]
