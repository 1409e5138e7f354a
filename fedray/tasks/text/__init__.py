"""Sentences with a class to predict, for pretrained language models."""

from fedray.tasks.text import data, phrase

__all__ = ["data", "phrase"]
