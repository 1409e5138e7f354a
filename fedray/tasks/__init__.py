"""Data and models, a folder a kind of data. Importing this registers the built-in ones."""

from fedray.tasks import next_token
from fedray.tasks import segmentation
from fedray.models import hf
from fedray.tasks import images
from fedray.tasks import leaf
from fedray.tasks import tabular
from fedray.tasks import text
from fedray.models import char_lstm

__all__ = ["authored", "cardiac", "char_lstm", "hf", "images", "leaf", "table", "text"]
