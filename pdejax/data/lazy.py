"""Images that stay on disk, and are read when they are needed."""

import abc
import contextlib
import dataclasses
import math
import zlib
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import numpy as np

from pdejax._util.progress import progress_bar

T = TypeVar("T")

# From an image's height and width to the left, top, right and bottom of the part to keep.
Crop = Callable[[int, int], tuple[float, float, float, float]]

_ROWS_PER_TASK = 16


class Broken(ValueError):
    """An example that cannot be read. `--skip_broken` passes over these."""

    def __init__(self, name: object, cause: object) -> None:
        super().__init__(
            f"{name} cannot be read as an image ({cause}). Give --skip_broken to do without it, or "
            "repair it before you start a run."
        )


class Source(abc.ABC):
    """Examples by index. Several threads may read at once.

    Attributes:
        shape, dtype: Those of one example, as `read` gives it.
        crops: Whether `read` takes a crop, which it then cuts from the image as it is stored.
    """

    shape: tuple[int, ...]
    dtype: np.dtype[Any] = np.dtype(np.uint8)
    crops: bool = False

    @abc.abstractmethod
    def __len__(self) -> int: ...

    @abc.abstractmethod
    def read(self, row: int, crop: Crop | None = None) -> np.ndarray: ...

    @abc.abstractmethod
    def name(self, row: int) -> str: ...

    @property
    @abc.abstractmethod
    def fingerprint(self) -> int:
        """Tells these examples from others, without reading them all."""


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Lazy:
    """Stands in for an `[N, H, W, C]` array. Choosing rows reads nothing, and `np.asarray` reads.

    Attributes:
        workers: The threads that read.
        skips: Whether broken examples are to be passed over.
    """

    source: Source
    rows: np.ndarray
    workers: int
    skips: bool

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self), *self.source.shape)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.source.dtype

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def fingerprint(self) -> int:
        return zlib.crc32(self.rows.astype(np.int64).tobytes(), self.source.fingerprint)

    def __len__(self) -> int:
        return len(self.rows)

    def __repr__(self) -> str:
        return f"Lazy({self.dtype}{list(self.shape)})"

    def __getitem__(self, index: Any) -> Any:
        """One image, or the lazy array of several."""
        if isinstance(index, tuple):
            raise IndexError("Streamed images are indexed by row alone; np.asarray reads them.")
        rows = self.rows[index]
        return dataclasses.replace(self, rows=rows) if rows.ndim else self.source.read(int(rows))

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.asarray(dataclasses.replace(self, skips=False).load()[0], dtype)

    def load(self, keep: bool = True) -> tuple[np.ndarray, np.ndarray]:
        """The images, unless `keep` is off, and whether each could be read."""
        images = np.zeros((len(self) if keep else 1, *self.shape[1:]), self.dtype)
        whole = np.ones(len(self), bool)

        def fill(start: int) -> int:
            places = range(start, min(start + _ROWS_PER_TASK, len(self)))
            for place in places:
                try:
                    images[place if keep else 0] = self[place]
                except Broken:
                    if not self.skips:
                        raise
                    whole[place] = False
            return len(places)

        with (
            ThreadPoolExecutor(self.workers) as pool,
            progress_bar("reading", len(self), "image", leave=False) as bar,
        ):
            for count in pool.map(fill, range(0, len(self), _ROWS_PER_TASK)):
                bar.update(count)
        return images, whole

    def blocks(self, size: int) -> Generator[np.ndarray, None, None]:
        """Arrays of `size` rows, in order. The next is read while the caller works on one."""
        with contextlib.closing(
            prefetched(self.__getitem__, len(self), self.workers, size)
        ) as each:
            for start in range(0, len(self), size):
                yield np.stack([next(each) for _ in self.rows[start:][:size]])


def prefetched(
    read: Callable[[int], T], count: int, workers: int, ahead: int
) -> Generator[T, None, None]:
    """`read(0)`, `read(1)` and so on, in order, from Grain's threads."""
    try:
        import grain  # It defines absl flags, and data in memory does without it.
    except ImportError as error:
        raise ValueError(
            f"Streaming needs Grain ({error}). Run `pip install grain`, or hold the data in memory "
            "with --streaming=needed and a larger --max_gigabytes."
        ) from error
    options = grain.ReadOptions(workers, max(ahead, workers))
    with contextlib.closing(
        iter(grain.MapDataset.range(count).map(read).to_iter_dataset(options))
    ) as results:
        yield from results


def joined(parts: Sequence[Any]) -> Any:
    """Arrays or lazy arrays, one after another."""
    if not isinstance(parts[0], Lazy):
        return np.concatenate(parts)
    chain = _Chain(parts)
    return dataclasses.replace(parts[0], source=chain, rows=np.arange(len(chain)))


def crc(parts: Iterable[object]) -> int:
    """A fingerprint of bytes and of values that print alike everywhere."""
    total = 0
    for part in parts:
        total = zlib.crc32(part if isinstance(part, bytes) else ascii(part).encode(), total)
    return total


def spread(total: int, most: int) -> slice:
    """Up to `most` evenly spaced rows."""
    return slice(None, None, max(1, -(-total // most)))


class _Chain(Source):
    def __init__(self, parts: Sequence[Lazy]) -> None:
        self._parts, self._ends = parts, np.cumsum([len(part) for part in parts])
        self.shape, self.dtype = parts[0].shape[1:], parts[0].dtype

    def __len__(self) -> int:
        return int(self._ends[-1])

    def read(self, row: int, crop: Crop | None = None) -> np.ndarray:
        source, own = self._find(row)
        return source.read(own)

    def name(self, row: int) -> str:
        source, own = self._find(row)
        return source.name(own)

    @property
    def fingerprint(self) -> int:
        return crc(part.fingerprint for part in self._parts)

    def _find(self, row: int) -> tuple[Source, int]:
        number = int(np.searchsorted(self._ends, row, side="right"))
        part = self._parts[number]
        return part.source, int(part.rows[row - self._ends[number]])
