"""Data and models, a folder a kind of data."""
