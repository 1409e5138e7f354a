"""Text by author, for next-token prediction with one client an author."""

from fedray.tasks.authored import data, lstm, sentence

__all__ = ["data", "lstm", "sentence"]
