"""The scenario's settings: reading YAML, changing keys, validation and defaults."""
