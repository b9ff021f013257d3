"""What a trained model must know of its data, once the data itself is gone."""

import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path

from pdejax._util.types import Bounds
from pdejax.data.dataset import Dataset, Moments, Split, checksum, input_moments
from pdejax.data.readers.reading import Reading


@dataclasses.dataclass(frozen=True)
class DataFacts:
    """The shape, the classes and the scale of a data set. `config.json` holds them."""

    name: str
    checksum: str
    input_shape: tuple[int, ...]
    class_names: tuple[str, ...]
    bounds: Bounds
    train_size: int
    mean: tuple[float, ...]
    std: tuple[float, ...]
    feature_names: tuple[str, ...] | None = None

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
        )


@dataclasses.dataclass(frozen=True)
class Origin:
    """How a classifier came about, as far as that bears on measuring it.

    Attributes:
        source: Its data set, or where that is to be read, with the options in `reading`.
        validation_size: The training examples that were held out.
        ball: The radius and the norm of the attack that it was trained against, if any.
        noise_std: The Gaussian input noise that it was trained under, if any.
        hint: What to try if it collapsed.
    """

    facts: DataFacts
    source: str | Dataset | None = None
    reading: Reading = dataclasses.field(default_factory=Reading)
    validation_size: int = 0
    ball: tuple[float, str] | None = None
    noise_std: float | None = None
    hint: str | None = None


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
