"""The units of radii, steps and noise on vectors, in which each column may have its own."""

import dataclasses
import math
from typing import Any

import numpy as np

from pdejax._util.types import FeatureBounds
from pdejax.data import scale
from pdejax.data.dataset import Dataset, Split
from pdejax.data.encoding import CATEGORY, NUMBER, YES_NO, Column, Encoding
from pdejax.data.readers.reading import Reading
from pdejax.data.scale import DEVIATIONS, RAW

UNITS = (DEVIATIONS, RAW)
RULES = ("freeze_columns", "column_radii", "column_bounds")


@dataclasses.dataclass(frozen=True, eq=False)
class Units:
    """What a length of 1 is.

    Attributes:
        name: One of `UNITS`.
        sizes: That length in each feature's raw units, or 0 where it is frozen. None if all are 1.
        rules: The user's rules for single columns, as results record them.
    """

    name: str
    sizes: np.ndarray | None
    bounds: FeatureBounds
    rules: str | None = None

    @property
    def largest(self) -> float:
        return 1.0 if self.sizes is None else float(self.sizes.max())

    @property
    def least(self) -> float:
        """Of the features that move."""
        return 1.0 if self.sizes is None else float(self.sizes[self.sizes > 0].min(initial=np.inf))

    @property
    def settings(self) -> dict[str, Any]:
        """What tells a measurement in these units from one with a plain radius."""
        named = {"units": self.name if self.name != RAW else None, "columns": self.rules}
        return {name: value for name, value in named.items() if value}

    def per_feature(self, length: float) -> Any:
        return length if self.sizes is None else (length * self.sizes).astype(np.float32)


def units_of(dataset: Dataset, name: str, epsilon: float | None = None) -> Units:
    """`epsilon`, or else the default radius, is the one at which a column has its own radius."""
    encoding, reading = dataset.encoding, dataset.reading or Reading()
    given = {flag: getattr(reading, flag) for flag in RULES if getattr(reading, flag)}
    if encoding is None:
        if given or name != RAW:
            flag = next(iter(given), f"units={name}")
            raise ValueError(f"--{flag} is for tables and other vectors, unlike {dataset.name}.")
        return Units(RAW, None, dataset.bounds)

    frozen = [encoding.find(text, "--freeze_columns") for text in reading.freeze_columns]
    radii = dict(_radius(encoding, text) for text in reading.column_radii)
    if both := [column.name for column in frozen if column in radii]:
        raise ValueError(f"--freeze_columns and --column_radii both name {both[0]!r}.")
    epsilon = epsilon or scale.scaled(scale.default_epsilon(False, "linf"), dataset, units=name)

    def size(column: Column) -> float:
        if column in radii or column in frozen:
            return radii.get(column, 0.0) / epsilon
        if name == RAW:
            return float(column.kind not in (CATEGORY, YES_NO))
        return column.deviation if column.kind == NUMBER else 0.0

    sizes = np.array([size(column) for column in encoding.by_feature])
    limits = dict(_limits(encoding, text) for text in reading.column_bounds)
    rules = [
        *(f"{name} frozen" for name in sorted({column.name for column in frozen})),
        *sorted(f"{column.name} ±{radius:g}" for column, radius in radii.items()),
        *sorted(f"{column.name} in [{low:g}, {high:g}]" for column, (low, high) in limits.items()),
    ]
    bounds = _bounds(dataset, encoding, limits) if limits else None
    return Units(name, None if (sizes == 1).all() else sizes, bounds, ", ".join(rules) or None)


def in_units(split: Split, sizes: tuple[float, ...] | None) -> Split:
    """The inputs as a method's statistics see them. A frozen feature does not vary."""
    if sizes is None:
        return split
    inverse = np.array([1 / size if size else 0 for size in sizes], np.float32)
    return Split(split.inputs * inverse, split.labels)


def _radius(encoding: Encoding, text: str) -> tuple[Column, float]:
    name, _, value = text.rpartition("=")
    if not name or not 0 <= (radius := _number(value)) < math.inf:
        raise ValueError(f"--column_radii takes NAME=RADIUS, such as age=2; got {text!r}.")
    return encoding.find(name, "--column_radii"), radius


def _limits(encoding: Encoding, text: str) -> tuple[Column, tuple[float, float]]:
    name, _, value = text.rpartition("=")
    low, colon, high = value.partition(":")
    limits = _number(low or "-inf"), _number(high or "inf")
    if not (name and colon and limits[0] <= limits[1]):
        raise ValueError(
            "--column_bounds takes NAME=LOW:HIGH with the lower bound first, such as age=0:120 or "
            f"income=0:; got {text!r}."
        )
    return encoding.find(name, "--column_bounds"), limits


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan


def _bounds(
    dataset: Dataset, encoding: Encoding, limits: dict[Column, tuple[float, float]]
) -> FeatureBounds:
    columns = encoding.by_feature
    low, high = np.array([limits.get(c, (-np.inf, np.inf)) for c in columns], np.float32).T
    for inputs in (dataset.train.inputs, dataset.test.inputs):
        if len(outside := np.argwhere((inputs < low) | (inputs > high))):
            row, place = outside[0]
            raise ValueError(
                f"--column_bounds keeps {columns[place].name!r} from {low[place]:g} to "
                f"{high[place]:g}, but {dataset.name} has {inputs[row, place]:g} there. Widen them."
            )
    return low, high
