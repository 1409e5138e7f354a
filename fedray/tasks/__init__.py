"""Tasks: readers, losses and metrics, with one folder for each kind of data."""
