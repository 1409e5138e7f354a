"""Data and models, a folder a kind of data. Importing this registers the built-in ones."""

from fedray.tasks import authored, cardiac, hf, images, table, text

__all__ = ["authored", "cardiac", "hf", "images", "table", "text"]
