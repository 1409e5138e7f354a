"""Kinds: the interchangeable parts of a scenario, each one class, found by name."""

import os
import sys
import time
from dataclasses import dataclass, field
from functools import cache
from importlib import import_module
from pkgutil import walk_packages
from typing import Any, ClassVar

from pydantic import GetCoreSchemaHandler, GetJsonSchemaHandler
from pydantic_core import CoreSchema, core_schema

from fedray.core.errors import InputError, suggest, unknown_kind
from fedray.core.settings import Settings

PLUGIN_PREFIX = "fedray_plugin_"
FAMILIES: dict[str, "Family"] = {}
IMPORTED_AT: dict[str, float] = {}
"""By module, when it last defined a kind."""
BUILT_IN = ("tasks", "models", "policies", "exchanges", "engine", "papers")


@cache
def register_built_in() -> None:
    """Import every module that may define a kind, so that adding one means adding one file."""
    for name in BUILT_IN:
        package = import_module(f"fedray.{name}")
        for module in walk_packages(package.__path__, f"{package.__name__}."):
            import_module(module.name)


@dataclass(eq=False)
class Family:
    """The interchangeable kinds of one setting. As `Annotated` metadata it parses by `kind`."""

    name: str
    noun: str
    default: str | None = None
    kinds: dict[str, type["Kind"]] = field(default_factory=dict, repr=False)
    imported: dict[str, type["Kind"]] = field(default_factory=dict, repr=False)
    """Those that came by an ordinary import, and stay whichever plugins are active."""

    def __post_init__(self) -> None:
        FAMILIES[self.name] = self

    def parse(self, block: Any) -> Any:
        if isinstance(block, Kind) and block.family is self:
            return block
        register_built_in()
        if isinstance(block, str):
            block = {"kind": block}
        if not isinstance(block, dict):
            raise InputError(f"expected one {self.noun}, as in {{kind: {min(self.kinds)}}}.")
        name = block.get("kind", self.default)
        if name is None:
            raise InputError(f"needs a `kind`. {suggest('', sorted(self.kinds))}")
        if not isinstance(name, str) or name not in self.kinds:
            raise unknown_kind(self.noun, name, self.kinds)
        return self.kinds[name].model_validate({**block, "kind": name})

    def __get_pydantic_core_schema__(self, _: Any, handler: GetCoreSchemaHandler) -> CoreSchema:
        dump = core_schema.plain_serializer_function_ser_schema(
            lambda kind, info: kind.model_dump(mode="json", context=info.context), info_arg=True
        )
        return core_schema.no_info_plain_validator_function(self.parse, serialization=dump)

    def __get_pydantic_json_schema__(
        self, _: CoreSchema, handler: GetJsonSchemaHandler
    ) -> dict[str, Any]:
        options: list[dict[str, Any]] = [{"enum": sorted(self.kinds)}]
        for name, kind in sorted(self.kinds.items()):
            kind.model_rebuild()
            tag = {
                "properties": {"kind": {"const": name}},
                "required": [] if name == self.default else ["kind"],
            }
            options.append({"allOf": [handler(kind.__pydantic_core_schema__), tag]})
        return {"anyOf": options}


class Kind(Settings):
    """A class with a default for `kind` joins its family under that name.

    Its fields are its YAML parameters, and its docstring is its documentation.
    """

    family: ClassVar[Family]
    kind: str

    @classmethod
    def __pydantic_init_subclass__(cls, **kwargs: Any) -> None:
        cls.register()

    @classmethod
    def register(cls) -> None:
        name = cls.model_fields["kind"].default
        if not isinstance(name, str) or "kind" not in cls.__annotations__:
            return
        from_plugin = cls.__module__.startswith(PLUGIN_PREFIX)
        known = (cls.family.kinds if from_plugin else cls.family.imported).get(name)
        if known is not None and defining_file(known) != defining_file(cls):
            raise InputError(f"there already is a {cls.family.noun} named {name!r}.")
        cls.family.kinds[name] = cls
        if not from_plugin:
            cls.family.imported[name] = cls
            IMPORTED_AT[cls.__module__] = time.time()


def defining_file(kind: type) -> str:
    """Or its module's name, if that has no file."""
    file = getattr(sys.modules.get(kind.__module__), "__file__", None)
    return os.path.realpath(file) if file else kind.__module__
