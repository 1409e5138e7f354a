"""Joining or starting Ray, and fitting a run to its resources."""
