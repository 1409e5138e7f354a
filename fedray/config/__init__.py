"""Scenarios as text: reading YAML, changing keys, and saying where a mistake stands."""
