"""Reads a pickle of plain values and NumPy arrays, and never runs code from it.

The few NumPy names that such a pickle calls are answered by stand-ins that only keep their
arguments. Not even NumPy is called with them: its constructors accept raw pointers.
"""

import io
import pickle
import re
from typing import Any

import numpy as np


class _Call:
    """A call that the pickle asked for, and the state that it set on the result."""

    state: Any = None

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state


_STAND_INS = ("_reconstruct", "_frombuffer", "ndarray", "dtype", "scalar")


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if module.partition(".")[0] == "numpy" and name in _STAND_INS:
            return type(name, (_Call,), {})
        if (module, name) == ("_codecs", "encode"):  # How protocol 2 writes bytes.
            return lambda text, _: str.encode(text, "latin1")
        raise pickle.UnpicklingError(f"it asks to run {module}.{name}, which is refused")


def read_pickle(where: object, data: bytes) -> dict[str, Any]:
    """The dictionary in `data`. Python 2's bytes become text."""
    try:
        record = _Unpickler(io.BytesIO(data), encoding="bytes").load()
        return {_plain(key): _plain(value) for key, value in record.items()}
    except Exception as error:  # A damaged pickle can raise any kind.
        raise ValueError(f"{where} is damaged or not a pickle of plain data: {error}.") from error


def _plain(value: Any) -> Any:
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if isinstance(value, list):
        return [_plain(item) for item in value]
    if not isinstance(value, _Call):
        return value
    if type(value).__name__ == "scalar":
        return _integers(value.arguments[1], value.arguments[0])[0]
    if type(value).__name__ == "_frombuffer":
        data, dtype, shape, order = value.arguments
        return _integers(data, dtype).reshape(shape, order=order)
    _, shape, dtype, fortran, data = value.state
    return _integers(data, dtype).reshape(shape, order="F" if fortran else "C")


def _integers(data: bytes, dtype: _Call) -> np.ndarray:
    code = _plain(dtype.state[1]) + _plain(dtype.arguments[0])
    if not re.fullmatch("[<>|=][iu][1248]", code):
        raise ValueError(f"it holds an array of type {code}, not of integers")
    return np.frombuffer(data, code)
