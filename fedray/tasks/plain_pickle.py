"""Reading a pickle of plain values and numeric arrays without running any code that it names."""

import io
import pickle
from typing import Any

import numpy as np

from fedray.core.arrays import Array


class _Dtype:
    """Stands in for numpy.dtype, whose object types would let a file forge pointers."""

    def __init__(self, code: str | bytes, *_: object) -> None:
        self.dtype = np.dtype(_text(code))
        if self.dtype.kind not in "biuf":
            raise pickle.UnpicklingError(f"it holds an array of {self.dtype}, not of numbers")

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.dtype = self.dtype.newbyteorder(_text(state[1]))


class _Array:
    """Stands in for an array, which NumPy pickles as an empty one and then its content."""

    def __init__(self, *_: object) -> None:
        self.values = np.empty(0)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        _, shape, dtype, fortran, content = state
        self.values = _from_buffer(content, dtype, shape, "F" if fortran else "C")


def _from_buffer(content: bytes, dtype: _Dtype, shape: tuple[int, ...], order: Any) -> Array:
    return np.frombuffer(content, dtype.dtype).reshape(shape, order=order)


STAND_INS = {
    ("numpy", "dtype"): _Dtype,
    ("numpy", "ndarray"): _Array,
    ("numpy.core.multiarray", "_reconstruct"): _Array,
    ("numpy.core.multiarray", "scalar"): lambda dtype, raw: _from_buffer(
        raw, dtype, (), "C"
    ).item(),
    ("numpy.core.numeric", "_frombuffer"): _from_buffer,
    # This is how Python 3 writes bytes in the protocols that Python 2 can read.
    ("_codecs", "encode"): lambda text, _: text.encode("latin1"),
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        stand_in = STAND_INS.get((module.replace("numpy._core", "numpy.core"), name))
        if stand_in is None:
            raise pickle.UnpicklingError(f"it asks to run {module}.{name}")
        # A fresh function, as a pickle can set the attributes of whatever it is handed.
        return lambda *arguments: stand_in(*arguments)  # type: ignore[operator]


def read_plain_pickle(content: bytes) -> Any:
    """Byte strings, which are Python 2's text, come as text. Raises ValueError for a bad file."""
    try:
        return _plain(_Unpickler(io.BytesIO(content), encoding="bytes").load())
    except Exception as error:  # A damaged pickle can raise an exception of any type.
        raise ValueError(f"it is no pickle of plain data: {error}") from error


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {_text(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    return value.values if isinstance(value, _Array) else _text(value)


def _text(value: Any) -> Any:
    return value.decode("latin1") if isinstance(value, bytes) else value
