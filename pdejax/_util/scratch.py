"""Arrays that move to a temporary file when they are too large to keep in memory."""

import math
import tempfile
from typing import Any

import numpy as np

_MOST_IN_MEMORY = 2**28  # Bytes.


def empty(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    if math.prod(shape) * np.dtype(dtype).itemsize <= _MOST_IN_MEMORY:
        return np.empty(shape, dtype)
    with tempfile.TemporaryFile() as file:  # The mapping outlives the file's name.
        return np.memmap(file, dtype, "w+", shape=shape)


def take(array: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """`array[rows]`."""
    taken = empty((len(rows), *array.shape[1:]), array.dtype)
    return np.take(array, rows, axis=0, out=taken, mode="clip")  # The default mode makes a copy.
