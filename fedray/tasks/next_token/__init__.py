"""Text by author, for next-token prediction with one client an author."""

from fedray.tasks.next_token import data
from fedray.models import lstm
from fedray.tasks.next_token import sentence

__all__ = ["data", "lstm", "sentence"]
