"""Giving a stored scenario the keys that have been added since, as it then behaved."""

from typing import Any

EARLIER_DEFAULTS = {"dps": {"segmenter": "features"}}
"""By kind. A stored scenario has all keys of its time, so one that it lacks came later."""


def migrate_scenario(stored: dict[str, Any]) -> None:
    for block in (stored, stored.get("surrogate") or {}):
        if isinstance(model := block.get("model"), dict):
            for key, value in EARLIER_DEFAULTS.get(model.get("kind", ""), {}).items():
                model.setdefault(key, value)
