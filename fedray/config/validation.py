"""From a document to a scenario, with its plugins' kinds in place."""

from collections.abc import Sequence

from fedray.config.document import Block
from fedray.core.errors import InputError, under
from fedray.core.plugins import Plugin, activate
from fedray.core.settings import resolve_path
from fedray.engine.scenario import Scenario


def use_plugins(paths: Sequence[object]) -> tuple[Plugin, ...]:
    plugins = []
    for index, path in enumerate(paths):
        with under("plugins", index):
            plugins.append(Plugin.read(str(resolve_path(path))))
    activate(plugins)
    return tuple(plugins)


def validate(document: Block) -> tuple[Scenario, tuple[Plugin, ...]]:
    if document.get("sweep") is not None:
        message = "this is a study: use `fedray sweep`, or --set sweep=null for a single run."
        raise InputError(message, ("sweep",))
    if not isinstance(paths := document.get("plugins", []), list):
        raise InputError("should be a list of Python files.", ("plugins",))
    plugins = use_plugins(paths)
    content = {key: value for key, value in document.items() if key != "sweep"}
    return Scenario.model_validate(content), plugins
