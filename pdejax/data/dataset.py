"""A data set as it was stored, in memory or on disk."""

import dataclasses
import functools
import math
import warnings
import zlib
from collections.abc import Iterator, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

from pdejax._util.types import AnyArray, Bounds
from pdejax.data.encoding import Encoding
from pdejax.data.lazy import Lazy, spread

Moments = tuple[tuple[float, ...], tuple[float, ...]]

_UNLIKELY = 1e-5
_BLOCK_VALUES = 2**25  # CIFAR's test set, or 222 photographs of 224 pixels.
_IMAGE_RANGES = ((0.0, 1.0), (-1.0, 1.0), (0.0, 255.0))


@dataclasses.dataclass(frozen=True)
class Split:
    """`[N, ...]` inputs (uint8 NHWC for images) and their `[N]` class numbers.

    The inputs are a NumPy array or, if they are streamed, a `Lazy` one.
    """

    inputs: Any
    labels: np.ndarray

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: slice | np.ndarray) -> "Split":
        return Split(self.inputs[rows], self.labels[rows])

    def __repr__(self) -> str:
        return f"Split(inputs: {self.inputs.dtype}{list(self.inputs.shape)}, labels)"

    def blocks(self) -> Iterator["Split"]:
        """Consecutive parts in memory, for work whose memory must not grow with the split."""
        start = 0
        for inputs in blocks(self.inputs):
            yield Split(inputs, self.labels[start : (start := start + len(inputs))])

    def readable(self) -> "Split":
        """Without the streamed images that are broken, if those are to be skipped."""
        return self[readable(self.inputs)] if getattr(self.inputs, "skips", False) else self


@dataclasses.dataclass(frozen=True)
class Dataset:
    """Training and test examples. Label `i` stands for `class_names[i]`.

    Attributes:
        moments: The population's mean and standard deviation of each feature, if they are known.
        feature_names: Those of a table's features, if it has a header.
        encoding: What each column became, for all vectors but half-moon's.
        units: Those of a radius that the user leaves out: "deviations" or "raw".
        label_name: That of a table's label column.
        benchmark: "moons", "cifar10", "cifar100", "tiny-imagenet" or "mnist", if the reader
            recognised that data set or its format. Presets go by this, and never by `name`, which
            may be a file's.
        source: Where it was read from, with the options in `reading`; None for arrays.
        test_rows: If the test set was split off here, the places of its examples in the source.
    """

    name: str
    train: Split
    test: Split
    class_names: tuple[str, ...]
    moments: Moments | None = dataclasses.field(default=None, repr=False)
    feature_names: tuple[str, ...] | None = dataclasses.field(default=None, repr=False)
    label_name: str | None = dataclasses.field(default=None, repr=False)
    benchmark: str | None = dataclasses.field(default=None, repr=False)
    source: str | None = dataclasses.field(default=None, repr=False)
    reading: Any = dataclasses.field(default=None, repr=False)
    test_rows: np.ndarray | None = dataclasses.field(default=None, repr=False)
    encoding: Encoding | None = dataclasses.field(default=None, repr=False)
    units: str = dataclasses.field(default="raw", repr=False)

    @property
    def is_images(self) -> bool:
        return bool(self.train.inputs.ndim == 4)

    @property
    def is_streamed(self) -> bool:
        return isinstance(self.train.inputs, Lazy)

    @functools.cached_property
    def bounds(self) -> Bounds:
        """The range of valid inputs, once they are floats: for images, the first that fits."""
        if not self.is_images:
            return None
        if self.train.inputs.dtype == np.uint8:
            return _IMAGE_RANGES[0]
        seen = [sample(s, 500) if self.is_streamed else s.inputs for s in (self.train, self.test)]
        low, high = min(inputs.min() for inputs in seen), max(inputs.max() for inputs in seen)
        fitting = [(a, b) for a, b in _IMAGE_RANGES if a <= low and (b - a) / 2 < high - a <= b - a]
        return _IMAGE_RANGES[0] if 0 <= low <= high <= 1 else next(iter(fitting), None)


def blocks(inputs: Any) -> Iterator[np.ndarray]:
    """An array or a lazy array, in consecutive parts of a bounded size."""
    size = max(1, _BLOCK_VALUES // math.prod(inputs.shape[1:]))
    if isinstance(inputs, Lazy):
        return inputs.blocks(size)
    return (inputs[start:][:size] for start in range(0, len(inputs), size))


def readable(inputs: Any) -> np.ndarray:
    """Whether each input is to be used. If broken images are skipped, this reads them all."""
    if not getattr(inputs, "skips", False):
        return np.ones(len(inputs), bool)
    warn_of_skipped(inputs, whole := inputs.load(keep=False)[1])
    return np.asarray(whole)


def warn_of_skipped(inputs: Lazy, whole: np.ndarray) -> None:
    names: Sequence[str] = [inputs.source.name(row) for row in inputs.rows[~whole]]
    if names and not whole.any():
        raise ValueError(f"None of these {len(names):,} images can be read; {names[0]} is one.")
    if names:
        shown = ", ".join(names[:3]) + (" and more" if names[3:] else "")
        warnings.warn(f"Skipped {len(names):,} broken image(s): {shown}.", stacklevel=2)


def as_float(inputs: AnyArray | Lazy) -> Any:
    """Stored inputs as a model takes them: 8-bit images become floats in [0, 1]."""
    if isinstance(inputs, Lazy):
        inputs = np.asarray(inputs)
    if inputs.dtype != np.uint8:
        return inputs
    # The product is the same on host and device, where a division may become one.
    return inputs.astype(jnp.float32) * np.float32(1 / 255)


def hold_out(split: Split, size: int, seed: int) -> tuple[Split, Split]:
    """Returns the rest and `size` examples drawn in proportion to the classes."""
    if size == 0:
        return split, split[:0]
    rest, held = hold_out_rows(split.labels, size, seed)
    return split[rest], split[held]


def hold_out_rows(labels: np.ndarray, size: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """The rows of the two parts that `hold_out` gives."""
    if not 0 <= size < len(labels):
        raise ValueError(
            f"Cannot hold out {size} of {len(labels)} training examples; lower validation_size."
        )
    order = np.random.default_rng(seed).permutation(len(labels))
    # Spread each class evenly over [0, 1], so that every prefix has the classes' proportions.
    position = np.empty(len(labels))
    for label in np.unique(labels):
        members = np.flatnonzero(labels[order] == label)
        position[members] = (np.arange(len(members)) + 0.5) / len(members)
    order = order[np.argsort(position, kind="stable")]
    return np.sort(order[size:]), order[:size]


def mixed_order(labels: np.ndarray) -> np.ndarray:
    """An order of rows in which the first examples stand for all.

    That is the stored order, unless the classes of some prefix depart from those of the whole by
    more than chance explains. Then it is a fixed shuffle.
    """
    from scipy.special import chdtrc  # Too slow to import with the package.

    classes, numbers, counts = np.unique(labels, return_inverse=True, return_counts=True)
    size = len(labels)
    is_sorted = np.count_nonzero(np.diff(numbers)) < len(classes)
    for length in (size >> halvings for halvings in range(1, size.bit_length())):
        expected = counts * length / size
        # The chi-square test needs about five examples in a cell, so rare classes are pooled.
        _, cells = np.unique(np.cumsum(expected) // 5, return_inverse=True)
        due = np.bincount(cells, expected)
        seen = np.bincount(cells[numbers[:length]], minlength=len(due))
        statistic = ((seen - due) ** 2 / due.clip(5)).sum() / (1 - length / size)
        is_sorted |= len(due) > 1 and chdtrc(len(due) - 1, statistic) < _UNLIKELY
    return np.random.default_rng(0).permutation(size) if is_sorted else np.arange(size)


def input_moments(split: Split) -> Moments:
    """The mean and standard deviation of each channel or feature."""
    rows = sample(split).reshape(-1, split.inputs.shape[-1])
    mean, std = rows.mean(0, dtype=np.float64), rows.std(0, dtype=np.float64)
    return tuple(mean.tolist()), tuple(np.where(std > 0, std, 1).tolist())


def checksum(dataset: Dataset) -> str:
    """Tells one data set from another, wherever its files lie. It reads no streamed images."""
    crc = 0
    for split in (dataset.train, dataset.test):
        inputs = np.int64(split.inputs.fingerprint) if dataset.is_streamed else split.inputs
        for array in (inputs, split.labels):
            crc = zlib.crc32(np.ascontiguousarray(array).data, crc)
    return f"{crc:08x}"


def principal_factor(split: Split, rank: int) -> np.ndarray:
    """L, with up to `rank` columns: `L Lᵀ` is the leading part of the covariance.

    Large inputs have more values than `sample` has rows. The components then come from the rows'
    inner products, and the covariance is never formed.
    """
    from scipy.linalg import eigh  # Too slow to import with the package.

    inputs = sample(split)
    rows = inputs.reshape(len(inputs), -1).astype(float)
    rows -= rows.mean(0)
    rows /= np.sqrt(max(1, len(rows) - 1))
    wide = len(rows) < rows.shape[1]
    products = rows @ rows.T if wide else rows.T @ rows
    variances, axes = eigh(
        products, subset_by_index=(max(0, len(products) - rank), len(products) - 1)
    )
    if not variances[-1] > 0:
        raise ValueError("All training inputs are the same, so they have no covariance to follow.")
    factor = rows.T @ axes if wide else axes * np.sqrt(variances.clip(0))
    # Solvers differ in sign.
    factor *= np.sign(np.take_along_axis(factor, abs(factor).argmax(0)[None], 0))
    factor = np.pad(factor, ((0, 0), (min(rank, len(factor)) - factor.shape[1], 0)))
    return factor.reshape(*inputs.shape[1:], -1).astype(np.float32)


def sample(split: Split, most: int = 5000) -> np.ndarray:
    """Up to `most` evenly spaced inputs, as floats; fewer, if they are large."""
    count = min(most, max(1, 2**26 // math.prod(split.inputs.shape[1:])))
    inputs = split.inputs[spread(len(split), count)]
    if isinstance(inputs, Lazy):  # A broken image is named where it is used, not here.
        images, whole = dataclasses.replace(inputs, skips=True).load()
        inputs = images[whole] if whole.any() else np.asarray(inputs)
    return np.asarray(as_float(inputs))
