"""Arrays travel as NumPy, which the object store shares without a copy."""

from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]

State = dict[str, Any]
"""What a checkpoint can hold: JSON values, arrays and tensors, nested under text keys."""
