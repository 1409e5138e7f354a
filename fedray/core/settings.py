"""The base of every block of a scenario, and the field types that blocks share."""

from collections.abc import Iterator
from typing import Annotated, Any, TypeVar, get_args

from pydantic import BaseModel, ConfigDict, Field, model_validator

from fedray.core.errors import InputError, unknown_key
from fedray.core.paths import FilePath as FilePath


class Settings(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        use_attribute_docstrings=True,
        defer_build=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, block: Any) -> Any:
        if not isinstance(block, dict):
            return block
        for key, value in block.items():
            field = cls.model_fields.get(key)
            if field is None:
                raise unknown_key(key, cls.model_fields)
            # Pydantic would read `true` as the number 1.
            if isinstance(value, bool) and bool not in (
                field.annotation,
                *get_args(field.annotation),
            ):
                raise InputError("cannot be true or false.", (key,))
        return block


AnySettings = TypeVar("AnySettings", bound=Settings)


def updated(settings: AnySettings, /, **values: Any) -> AnySettings:
    """A copy with these values, which are not validated."""
    return settings.model_copy(update=values)


Name = Annotated[str, Field(min_length=1, max_length=100, pattern=r"^[^\x00-\x1f\x7f]*$")]
Count = Annotated[int, Field(ge=1, le=10**9)]
Whole = Annotated[int, Field(ge=0, le=10**9)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Fraction = Annotated[float, Field(ge=0, le=1)]
BelowOne = Annotated[float, Field(ge=0, lt=1)]


def nested(value: object) -> Iterator[Settings]:
    """All blocks in a value, itself included."""
    if isinstance(value, Settings):
        yield value
        value = vars(value)
    inner = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    for item in inner:
        yield from nested(item)
