"""Data that a user's function returns: torch Datasets, or arrays."""
