"""Sentences with a class to predict, for pretrained language models."""

from fedray.tasks.text import data, hf, phrase

__all__ = ["data", "hf", "phrase"]
