"""Images in an array that is read row by row: a mapped `.npy` file, or one too large to resize."""

import functools
from collections.abc import Mapping

import numpy as np

from pdejax.data import lazy
from pdejax.data.readers.framing import Framing
from pdejax.data.readers.reading import Reading

_ROWS_SAMPLED = 256


class Mapped(lazy.Source):
    """The rows of an NHWC array, as uint8 if they are and else as float32, stretched to `size`."""

    def __init__(self, where: str, array: np.ndarray, size: int | None) -> None:
        self._where, self._array = where, array
        self.shape = array.shape[1:] if size is None else (size, size, array.shape[3])
        self.dtype = np.dtype(np.uint8 if array.dtype == np.uint8 else np.float32)

    def __len__(self) -> int:
        return len(self._array)

    def name(self, row: int) -> str:
        return f"{self._where}[{row}]"

    def read(self, row: int, crop: lazy.Crop | None = None) -> np.ndarray:
        image = np.array(self._array[row], self.dtype, order="C")
        if self.dtype != np.uint8 and not np.isfinite(image).all():
            raise lazy.Broken(self.name(row), "it holds NaN or infinity")
        return Framing(self.shape).fit_array(image)

    @functools.cached_property
    def fingerprint(self) -> int:
        some = self._array[lazy.spread(len(self), _ROWS_SAMPLED)]
        return lazy.crc([self._array.shape, self.shape, *(row.tobytes() for row in some)])


def streamed(arrays: Mapping[str, np.ndarray], reading: Reading) -> list[lazy.Lazy] | None:
    """NHWC arrays, by where each is from, as lazy ones; None if memory is to hold them."""
    sources = [Mapped(where, array, reading.image_size) for where, array in arrays.items()]
    shape = (sum(map(len, sources)), *sources[0].shape)
    stored = sum(array.nbytes for array in arrays.values() if isinstance(array, np.memmap))
    if reading.fits(stored) and not reading.streams(shape, sources[0].dtype.itemsize):
        return None
    kinds = {where: array.dtype for where, array in arrays.items()}
    if not all(k == np.uint8 for k in kinds.values()) and any(
        k.kind != "f" for k in kinds.values()
    ):
        found = ", and ".join(f"{where} is {kind}" for where, kind in kinds.items())
        raise ValueError(f"Streamed arrays must be all uint8 or all floats, but {found}.")
    return [reading.lazy(source) for source in sources]
