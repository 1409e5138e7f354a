"""From settings back to YAML."""

from io import StringIO
from typing import Any

from pydantic import BaseModel
from ruamel.yaml import YAML


def plain(value: Any) -> Any:
    """Built-in types only."""
    if isinstance(value, BaseModel):
        value = value.model_dump(mode="json")
    if isinstance(value, dict):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return [plain(item) for item in value]
    return "".join(value) if isinstance(value, str) else value


def to_yaml(value: Any) -> str:
    yaml = YAML(typ="safe", pure=True)
    yaml.default_flow_style = False
    yaml.width = 10_000
    yaml.representer.sort_base_mapping_type_on_output = False
    text = StringIO()
    yaml.dump(plain(value), text)
    return text.getvalue()
