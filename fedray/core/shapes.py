"""Checking what a plugin returns. A wrong shape could broadcast into a wrong number."""

from torch import Tensor

from fedray.core.errors import RunError


def described(value: object) -> str:
    if isinstance(value, Tensor):
        return f"a tensor of shape {list(value.shape)}"
    return "None" if value is None else f"a {type(value).__name__}"


def checked_like(expected: Tensor, found: object, source: str) -> Tensor:
    """Check that `found` has the shape of `expected`, and convert it to its type and device."""
    if not isinstance(found, Tensor) or found.shape != expected.shape:
        raise RunError(f"{source} returned {described(found)}, where {described(expected)} is due.")
    return found.detach().to(expected)
