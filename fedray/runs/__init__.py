"""The run folder: writing it, checkpoints, and reading it back."""
