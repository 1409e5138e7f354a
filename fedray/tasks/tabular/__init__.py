"""Rows of numbers and categories, with a class or an amount to predict."""

from fedray.models import mlp
from fedray.tasks.tabular import named
from fedray.tasks.tabular import own
from fedray.tasks.tabular import trigger

__all__ = ["mlp", "named", "own", "trigger"]
