"""What a trained model must know of its data, once the data itself is gone."""

import dataclasses
import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pdejax._util.types import Bounds
from pdejax.data.dataset import Dataset, Moments, Split, checksum, input_moments
from pdejax.data.encoding import NUMBER, Column, Encoding
from pdejax.data.readers.reading import Reading
from pdejax.data.scale import DEVIATIONS, RAW


@dataclasses.dataclass(frozen=True)
class DataFacts:
    """The shape, the classes and the scale of a data set. `config.json` holds them.

    Attributes:
        encoding: What each column of a table or of other vectors became.
        unit_sizes: How long the method's lengths are in each feature; 0 where it is frozen.
    """

    name: str
    checksum: str
    input_shape: tuple[int, ...]
    class_names: tuple[str, ...]
    bounds: Bounds
    train_size: int
    mean: tuple[float, ...]
    std: tuple[float, ...]
    feature_names: tuple[str, ...] | None = None
    encoding: Encoding | None = None
    unit_sizes: tuple[float, ...] | None = None

    def __post_init__(self) -> None:
        kinds = {"input_shape": int, "class_names": str, "mean": float, "std": float}
        for name, kind in kinds.items():
            value = getattr(self, name)
            if not (
                isinstance(value, tuple) and value and all(isinstance(v, kind | int) for v in value)
            ):
                raise TypeError(f"{name} is {value!r}")
        if not isinstance(self.train_size, int):
            raise TypeError(f"train_size is {self.train_size!r}")

    @classmethod
    def of(cls, dataset: Dataset, train: Split, moments: Moments | None = None) -> "DataFacts":
        """`moments` are those that a network already normalises by, if any."""
        return cls(
            dataset.name,
            checksum(dataset),
            train.inputs.shape[1:],
            dataset.class_names,
            dataset.bounds,
            len(train),
            *(moments or dataset.moments or input_moments(train)),
            dataset.feature_names,
            dataset.encoding,
        )

    @classmethod
    def from_json(cls, record: dict[str, Any]) -> "DataFacts":
        values: dict[str, Any] = {
            k: tuple(v) if isinstance(v, list) else v for k, v in record.items()
        }
        encoding = values.pop("encoding", None)
        return cls(**values, encoding=encoding and Encoding.from_json(encoding))

    @property
    def columns(self) -> Encoding:
        """The encoding, or else one that takes a number for each value of an input."""
        if self.encoding is not None:
            return self.encoding
        count = math.prod(self.input_shape)
        names = self.feature_names or [f"column {number + 1}" for number in range(count)]
        is_known = self.checksum and len(self.input_shape) == 1 and len(self.mean) == count
        moments = zip(self.mean, self.std, strict=True) if is_known else [(0.0, 0.0)] * count
        columns = (
            Column(name, NUMBER, low=mean - 3 * std, high=mean + 3 * std)
            for name, (mean, std) in zip(names, moments, strict=True)
        )
        return Encoding(tuple(columns), self.feature_names is not None)

    def measured_as(self, dataset: Dataset) -> Dataset:
        """`dataset`, whose features are this model's, with this model's default radius."""
        if self.encoding is not None:
            return dataclasses.replace(dataset, encoding=self.encoding, units=DEVIATIONS)
        if dataset.encoding is None:
            return dataset
        plain = Encoding.of_vectors(dataset.train.inputs, self.feature_names)
        return dataclasses.replace(dataset, encoding=plain, units=RAW)


@dataclasses.dataclass(frozen=True)
class Origin:
    """How a classifier came about, as far as that bears on measuring it.

    Attributes:
        source: Its data set, or where that is to be read, with the options in `reading`.
        validation_size: The training examples that were held out.
        ball: The radius and the norm of the attack that it was trained against, if any.
        noise_std: The Gaussian input noise that it was trained under, if any.
        units: Those of that radius and that noise.
        weighs_classes: Whether it was trained with class weights.
        hint: What to try if it collapsed.
    """

    facts: DataFacts
    source: str | Dataset | None = None
    reading: Reading = dataclasses.field(default_factory=Reading)
    validation_size: int = 0
    ball: tuple[float, str] | None = None
    noise_std: float | None = None
    hint: str | None = None
    units: str = RAW
    weighs_classes: bool = False


def class_names_of(given: str | Sequence[str], count: int) -> tuple[str, ...]:
    """The names of `count` logits: a list, text with commas, or a file with one on each line."""
    names = given
    if isinstance(given, str | os.PathLike):
        if os.path.isfile(given):  # noqa: PTH113, as `Path` raises on a long list.
            names = Path(given).read_text(encoding="utf-8-sig").strip().splitlines()
        elif len(names := os.fspath(given).split(",")) == 1:
            raise ValueError(f"class_names={given} is no file, and no list with commas.")
    names = tuple(str(name).strip() for name in names)
    if len(names) != count:
        raise ValueError(
            f"class_names must name each of the model's {count:,} logits, in order; it has "
            f"{len(names):,} names."
        )
    return names
