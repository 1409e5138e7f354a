"""Prints keys.json, which `keys` reads: the keys of every block, and which block each leads to."""

import json
from types import UnionType
from typing import Annotated, Any, Union, get_args, get_origin

from fedray.config.keys import LIST, source_digest
from fedray.config.scenario import Scenario
from fedray.core.kinds import FAMILIES, Family, register_built_in
from fedray.core.settings import Settings


def _parts(annotation: Any) -> list[Any]:
    """The families and blocks that a value, or the items of a list, may be."""
    if isinstance(annotation, Family):
        return [annotation]
    if get_origin(annotation) in (Annotated, Union, UnionType, list):
        return [part for argument in get_args(annotation) for part in _parts(argument)]
    return [annotation] if isinstance(annotation, type) and issubclass(annotation, Settings) else []


def outline() -> dict[str, Any]:
    register_built_in()
    blocks: dict[str, dict[str, str]] = {}

    def add(name: str, block: type[Settings]) -> str:
        block.model_rebuild()
        blocks[name] = {}
        for key, field in block.model_fields.items():
            parts = [part for one in (field.annotation, *field.metadata) for part in _parts(one)]
            if families := [part.name for part in parts if isinstance(part, Family)]:
                inner = families[0]
            else:
                inner = add(parts[0].__name__, parts[0]) if len(parts) == 1 else ""
            blocks[name][key] = inner and inner + LIST * (get_origin(field.annotation) is list)
        return name

    add("Scenario", Scenario)
    families = {}
    for name, family in sorted(FAMILIES.items()):
        families[name] = {
            "noun": family.noun,
            "default": family.default,
            "kinds": sorted(family.kinds),
        }
        for kind, block in sorted(family.kinds.items()):
            add(f"{name}.{kind}", block)
    return {"source": source_digest(), "families": families, "blocks": blocks}


if __name__ == "__main__":
    # A line for each block keeps its changes readable.
    print(json.dumps(outline()).replace("}, ", "},\n"))
