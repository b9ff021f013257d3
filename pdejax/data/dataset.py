"""A data set in memory, as it was stored."""

import dataclasses
import functools
import zlib
from typing import Any

import jax.numpy as jnp
import numpy as np

from pdejax._util.types import AnyArray, Bounds

Moments = tuple[tuple[float, ...], tuple[float, ...]]

_IMAGE_RANGES = ((0.0, 1.0), (-1.0, 1.0), (0.0, 255.0))


@dataclasses.dataclass(frozen=True)
class Split:
    """`[N, ...]` inputs (uint8 NHWC for images) and their `[N]` class numbers."""

    inputs: np.ndarray
    labels: np.ndarray

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: slice | np.ndarray) -> "Split":
        return Split(self.inputs[rows], self.labels[rows])

    def __repr__(self) -> str:
        return f"Split(inputs: {self.inputs.dtype}{list(self.inputs.shape)}, labels)"


@dataclasses.dataclass(frozen=True)
class Dataset:
    """Training and test examples. Label `i` stands for `class_names[i]`.

    Attributes:
        moments: The population's mean and standard deviation of each feature, if they are known.
        feature_names: Those of a table's columns, if it has a header.
        label_name: That of a table's label column.
    """

    name: str
    train: Split
    test: Split
    class_names: tuple[str, ...]
    moments: Moments | None = dataclasses.field(default=None, repr=False)
    feature_names: tuple[str, ...] | None = dataclasses.field(default=None, repr=False)
    label_name: str | None = dataclasses.field(default=None, repr=False)

    @property
    def is_images(self) -> bool:
        return self.train.inputs.ndim == 4

    @functools.cached_property
    def bounds(self) -> Bounds:
        """The range of valid inputs, once they are floats: for images, the first that fits."""
        if not self.is_images:
            return None
        if self.train.inputs.dtype == np.uint8:
            return _IMAGE_RANGES[0]
        low = min(split.inputs.min() for split in (self.train, self.test))
        high = max(split.inputs.max() for split in (self.train, self.test))
        fitting = [(a, b) for a, b in _IMAGE_RANGES if a <= low and (b - a) / 2 < high - a <= b - a]
        return _IMAGE_RANGES[0] if 0 <= low <= high <= 1 else next(iter(fitting), None)


def as_float(inputs: AnyArray) -> Any:
    """Stored inputs as a model takes them: 8-bit images become floats in [0, 1]."""
    if inputs.dtype != np.uint8:
        return inputs
    # The product is the same on host and device, where a division may become one.
    return inputs.astype(jnp.float32) * np.float32(1 / 255)


def hold_out(split: Split, size: int, seed: int) -> tuple[Split, Split]:
    """Returns the rest and `size` examples drawn in proportion to the classes."""
    if not 0 <= size < len(split):
        raise ValueError(
            f"Cannot hold out {size} of {len(split)} training examples; lower validation_size."
        )
    if size == 0:
        return split, split[:0]
    order = np.random.default_rng(seed).permutation(len(split))
    # Spread each class evenly over [0, 1], so that every prefix has the classes' proportions.
    position = np.empty(len(split))
    for label in np.unique(split.labels):
        members = np.flatnonzero(split.labels[order] == label)
        position[members] = (np.arange(len(members)) + 0.5) / len(members)
    order = order[np.argsort(position, kind="stable")]
    return split[np.sort(order[size:])], split[order[:size]]


def mixed(split: Split) -> Split:
    """`split`, shuffled if it is in order of class, so that its first examples stand for all."""
    changes, classes = np.count_nonzero(np.diff(split.labels)), len(np.unique(split.labels))
    if changes >= classes:
        return split
    return split[np.random.default_rng(0).permutation(len(split))]


def input_moments(split: Split) -> Moments:
    """The mean and standard deviation of each channel or feature."""
    rows = sample(split).reshape(-1, split.inputs.shape[-1])
    mean, std = rows.mean(0, dtype=np.float64), rows.std(0, dtype=np.float64)
    return tuple(mean.tolist()), tuple(np.where(std > 0, std, 1).tolist())


def checksum(dataset: Dataset) -> str:
    """Tells one data set from another, wherever its files lie."""
    crc = 0
    for split in (dataset.train, dataset.test):
        for array in (split.inputs, split.labels):
            crc = zlib.crc32(np.ascontiguousarray(array).data, crc)
    return f"{crc:08x}"


def principal_factor(split: Split, rank: int) -> np.ndarray:
    """L, with up to `rank` columns: `L Lᵀ` is the leading part of the covariance."""
    from scipy.linalg import eigh  # Too slow to import with the package.

    rows = sample(split)
    covariance = np.atleast_2d(np.cov(rows.reshape(len(rows), -1), rowvar=False))
    size = len(covariance)
    variances, axes = eigh(covariance, subset_by_index=(max(0, size - rank), size - 1))
    if not variances[-1] > 0:
        raise ValueError("All training inputs are the same, so they have no covariance to follow.")
    # Solvers differ in sign.
    axes *= np.sign(np.take_along_axis(axes, abs(axes).argmax(0)[None], 0))
    factor = axes * np.sqrt(variances.clip(0))
    return factor.reshape(*rows.shape[1:], -1).astype(np.float32)


def sample(split: Split) -> np.ndarray:
    """Up to 5,000 evenly spaced inputs, as floats; fewer, if they are large."""
    count = min(5000, max(1, 2**26 // split.inputs[0].size))
    return np.asarray(as_float(split.inputs[:: -(-len(split) // count)]))
