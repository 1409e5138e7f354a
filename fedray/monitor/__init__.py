"""Watching a run: on the terminal, and from Prometheus."""
