"""Data and models, a folder a kind of data. Importing this registers the built-in ones."""

from fedray.tasks import images, table, text

__all__ = ["images", "table", "text"]
