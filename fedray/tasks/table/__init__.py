"""Rows of numbers and categories with a class to predict."""

from fedray.tasks.table import mlp, named, own

__all__ = ["mlp", "named", "own"]
