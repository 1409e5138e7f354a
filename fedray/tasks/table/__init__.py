"""Rows of numbers and categories, with a class or an amount to predict."""

from fedray.tasks.table import mlp, named, own, trigger

__all__ = ["mlp", "named", "own", "trigger"]
