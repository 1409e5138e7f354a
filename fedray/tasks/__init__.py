"""Data and models, a folder a kind of data. Importing this registers the built-in ones."""

from fedray.tasks import authored, cardiac, hf, images, leaf, table, text
from fedray.tasks.text import char_lstm

__all__ = ["authored", "cardiac", "char_lstm", "hf", "images", "leaf", "table", "text"]
