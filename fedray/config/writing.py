"""Writing settings as YAML."""

from io import StringIO
from os.path import realpath
from pathlib import Path
from typing import Any

from pydantic import BaseModel
from ruamel.yaml import YAML

from fedray.core.paths import WrittenText, seen_from


def plain(value: Any) -> Any:
    """Convert to Python's built-in types."""
    if isinstance(value, BaseModel):
        value = value.model_dump(mode="json")
    if isinstance(value, dict):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return [plain(item) for item in value]
    return "".join(value) if isinstance(value, str) else value


def stored_in(folder: Path, settings: BaseModel) -> dict[str, Any]:
    """Dump settings for a file in `folder`, with the project's paths relative to it."""
    content: dict[str, Any] = plain(settings.model_dump(mode="json", context={"paths": folder}))
    return content


def with_folders(document: Any, folder: Path) -> Any:
    """Prepare an unvalidated document for storing. Each string keeps its base folder for paths."""
    if isinstance(document, dict):
        return {key: with_folders(item, folder) for key, item in document.items()}
    if isinstance(document, list):
        return [with_folders(item, folder) for item in document]
    if isinstance(document, WrittenText):
        return {"$text": plain(document), "$folder": seen_from(folder, realpath(document.folder))}
    return document


def to_yaml(value: Any) -> str:
    yaml = YAML(typ="safe", pure=True)
    yaml.default_flow_style = False
    yaml.width = 10_000
    yaml.representer.sort_base_mapping_type_on_output = False
    text = StringIO()
    yaml.dump(plain(value), text)
    return text.getvalue()
