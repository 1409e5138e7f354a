"""Validating a document as a scenario, after loading its plugins."""

from collections.abc import Sequence

from fedray.config.document import Block
from fedray.config.keys import STUDY_KEYS
from fedray.config.scenario import Scenario
from fedray.core.errors import InputError, under
from fedray.core.paths import resolve_path
from fedray.core.plugins import Plugin, activate


def use_plugins(paths: Sequence[object]) -> tuple[Plugin, ...]:
    plugins = []
    for index, path in enumerate(paths):
        with under("plugins", index):
            plugins.append(Plugin.read(str(resolve_path(path))))
    activate(plugins)
    return tuple(plugins)


def validate(document: Block) -> tuple[Scenario, tuple[Plugin, ...]]:
    for key in STUDY_KEYS:
        if document.get(key) is not None:
            raise InputError(f"this is a study: use `fedray {key}`, or --set {key}=null.", (key,))
    if not isinstance(paths := document.get("plugins", []), list):
        raise InputError("should be a list of Python files.", ("plugins",))
    plugins = use_plugins(paths)
    content = {key: value for key, value in document.items() if key not in STUDY_KEYS}
    return Scenario.model_validate(content), plugins
