"""Type aliases. Arrays are sent as NumPy, which Ray's object store shares without a copy."""

from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]

State = dict[Any, Any]
"""Numbers, text, tensors and arrays, nested in Python's built-in containers."""
