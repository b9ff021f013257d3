"""A data set in memory, as it was stored."""

import dataclasses
import zlib
from typing import Any

import jax.numpy as jnp
import numpy as np

from pdejax.ops.types import AnyArray, Bounds

Moments = tuple[tuple[float, ...], tuple[float, ...]]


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
    """

    name: str
    train: Split
    test: Split
    class_names: tuple[str, ...]
    moments: Moments | None = dataclasses.field(default=None, repr=False)

    @property
    def is_images(self) -> bool:
        return self.train.inputs.ndim == 4

    @property
    def bounds(self) -> Bounds:
        """The range of valid inputs, once they are floats."""
        return (0.0, 1.0) if self.is_images else None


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


def input_moments(split: Split) -> Moments:
    """The mean and standard deviation of each channel or feature."""
    sample = _sample(split).reshape(-1, split.inputs.shape[-1])
    mean, std = sample.mean(0, dtype=np.float64), sample.std(0, dtype=np.float64)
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

    sample = _sample(split)
    covariance = np.atleast_2d(np.cov(sample.reshape(len(sample), -1), rowvar=False))
    size = len(covariance)
    variances, axes = eigh(covariance, subset_by_index=(max(0, size - rank), size - 1))
    if not variances[-1] > 0:
        raise ValueError("All training inputs are the same, so they have no covariance to follow.")
    axes *= np.sign(
        np.take_along_axis(axes, abs(axes).argmax(0)[None], 0)
    )  # Solvers differ in sign.
    factor = axes * np.sqrt(variances.clip(0))
    return factor.reshape(*sample.shape[1:], -1).astype(np.float32)


def _sample(split: Split) -> np.ndarray:
    """Up to 5,000 evenly spaced inputs, as floats."""
    return np.asarray(as_float(split.inputs[:: -(-len(split) // 5000)]))
