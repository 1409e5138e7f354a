"""Metrics beyond the task's own: detection, lifespan, privacy and per-client scores."""
