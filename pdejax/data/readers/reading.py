"""What every reader shares: the user's options, the size limit, and the numbering of classes."""

import dataclasses
import math
import re
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from pdejax._util import checks, devices, options
from pdejax._util.options import option
from pdejax._util.text import listed
from pdejax.data.dataset import Dataset, Split, hold_out_rows, sample, warn_of_skipped
from pdejax.data.lazy import Lazy, Source

_TEST_SHARE = 0.2
_LARGEST_SMALL = 64  # The side of Tiny-ImageNet's images.
# Beyond these, reading everything first would keep the user waiting for minutes.
_MOST_FILES, _MOST_PHOTOGRAPH_BYTES = 150_000, 1e9
_FEWEST_IN_MEMORY = 16  # A stream holds at least a batch.
_NO_CLASS = ("-", "na", "n/a", "nan", "none", "null")
_PART_NAMES = {
    "train": "train",
    "training": "train",
    "test": "test",
    "testing": "test",
    "val": "val",
    "valid": "val",
    "validation": "val",
}

# Inputs, and labels as the source has them: numbers or text.
Part = tuple[Any, Any]


COLUMN_LISTS = ("drop_columns", "keep_columns", "freeze_columns", "column_radii", "column_bounds")


def _as_texts(name: str, given: Any) -> tuple[str, ...]:
    """From Python, a list, text with commas, or a dictionary by name will do."""
    if isinstance(given, Mapping):
        pairs = ((key, np.atleast_1d(np.array(value, object))) for key, value in given.items())
        given = [f"{k}={':'.join('' if v is None else str(v) for v in ends)}" for k, ends in pairs]
    elif isinstance(given, str | int | None):
        given = str("" if given is None else given).split(",")
    elif not isinstance(given, Iterable):
        raise TypeError(f"{name} must be a list of columns, got {given!r}.")
    return tuple(text for each in given if (text := str(each).strip()))


def _share(name: str, value: float) -> None:
    if value != 0:
        options.rate(name, value)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Reading:
    """How to read a data source."""

    data_seed: int = option(
        0, "Seeds half-moon, and the test and validation splits.", check=options.seed
    )
    label_column: str | None = option(
        None,
        "A table's label column, by name or by number from 1. By default the one named label, "
        "class, target, labels or y, else the last.",
    )
    drop_columns: tuple[str, ...] = option((), "Columns to leave out, by name or by number.")
    keep_columns: tuple[str, ...] = option(
        (), "Columns to use although they look like identifiers or free text."
    )
    freeze_columns: tuple[str, ...] = option((), "Columns that no attack and no noise may change.")
    column_radii: tuple[str, ...] = option(
        (), "The radius of single columns, in their own units, such as age=2,income=500."
    )
    column_bounds: tuple[str, ...] = option(
        (), "The values that attacks must keep to, such as age=0:120,income=0:."
    )
    image_size: int | None = option(
        None, "Resize images to so many pixels square.", check=checks.count
    )
    crop_share: float | None = option(
        None,
        "The share of an image file's shorter side that its centre crop keeps; 0 stretches the "
        "whole image. By default 1 above 64 pixels, and else 0.",
        check=_share,
    )
    interpolation: str = option(
        "bilinear", "How image files are resized.", choices=("bilinear", "bicubic")
    )
    max_gigabytes: float = option(
        8.0,
        "Data that would take more memory is streamed from disk, or refused if it cannot be.",
        check=checks.positive,
    )
    streaming: str = option(
        "auto",
        "When images stay on disk. 'needed' is past --max_gigabytes, and 'auto' also past 150,000 "
        "files or 1 GB of photographs.",
        choices=("auto", "needed", "always"),
    )
    workers: int | None = option(
        None, "Threads that decode images; by default one for each core.", check=checks.count
    )
    skip_broken: bool = option(False, "Pass over images that cannot be read, and count them.")

    def __post_init__(self) -> None:
        if self.label_column is not None:
            object.__setattr__(self, "label_column", str(self.label_column))
        for name in COLUMN_LISTS:
            object.__setattr__(self, name, _as_texts(name, getattr(self, name)))

    def streams(self, shape: Sequence[int], itemsize: int = 1, from_files: bool = False) -> bool:
        """Whether an NHWC array of this shape is to stay on disk."""
        num_bytes = math.prod(shape) * itemsize
        is_large = (from_files and shape[0] > _MOST_FILES) or (
            is_photograph(shape[1:]) and num_bytes > _MOST_PHOTOGRAPH_BYTES
        )
        chosen = {"auto": is_large, "needed": False, "always": True}[self.streaming]
        return chosen or not self.fits(num_bytes)

    def lazy(self, source: Source) -> Lazy:
        workers = self.workers or devices.num_cores()
        return Lazy(source, np.arange(len(source)), workers, self.skip_broken)

    def fits(self, num_bytes: float) -> bool:
        return num_bytes <= self.max_gigabytes * 1e9

    def check_size(self, where: object, num_bytes: float) -> None:
        if not self.fits(num_bytes):
            raise ValueError(
                f"{where} would take {num_bytes / 1e9:.3g} GB of memory, past the limit of "
                f"{self.max_gigabytes:g} GB. Use fewer examples, lower any --image_size, or raise "
                "--max_gigabytes. Images in files of their own or in .npy files have no limit."
            )


def is_photograph(shape: Sequence[int]) -> bool:
    """Whether inputs of this shape are images large enough to be cropped as photographs are."""
    return len(shape) == 3 and min(shape[:2]) > _LARGEST_SMALL


def part_name(text: str) -> str | None:
    """The part (train, test or val) that `text` is a usual spelling of, if any."""
    return _PART_NAMES.get(text.lower())


def part_in(name: str) -> str | None:
    """The part that a name such as `train` or `test_set` means."""
    return next(filter(None, map(part_name, re.findall("[a-zA-Z][a-z]+|[A-Z]+", name))), None)


def parts_to_read(where: object, available: Sequence[str]) -> list[str]:
    """The training part and, if there is one, the part to test on."""
    if "train" not in available:
        raise ValueError(f"{where} has no training part, only {' and '.join(available)}.")
    if "test" in available and "val" in available:
        warnings.warn(
            f"The validation part of {where} is not used, as it has a test part. "
            "--validation_size holds out training examples instead.",
            stacklevel=2,
        )
    return ["train", *[name for name in ("test", "val") if name in available][:1]]


def assemble(
    name: str, parts: Mapping[str, Part], reading: Reading, streams: bool = False, **fields: Any
) -> Dataset:
    """Numbers the classes alike in all parts, and splits off a test part if there is none.

    Args:
        parts: As `parts_to_read` orders them.
        streams: Whether lazy inputs stay so. Otherwise they are read here.
        fields: Of the `Dataset`. With `class_names`, the labels are class numbers already.
    """
    inputs, labels = zip(*parts.values(), strict=True)
    if streams:
        batch = _FEWEST_IN_MEMORY * inputs[0][:1].nbytes
        Reading(max_gigabytes=max(8.0, reading.max_gigabytes)).check_size(
            f"A batch of {name}", batch
        )
    elif isinstance(inputs[0], Lazy):
        reading.check_size(name, sum(x.nbytes for x in inputs))
        inputs, labels = zip(*map(_loaded, inputs, labels), strict=True)
    if len({x.shape[1:] for x in inputs}) > 1:
        raise ValueError(
            f"The parts of {name} differ in shape: {' and '.join(str(x.shape) for x in inputs)}."
        )
    numbers = np.concatenate(labels)
    if "class_names" not in fields:
        fields["class_names"], numbers = _number_classes(name, numbers)
    ends = np.cumsum([len(x) for x in inputs])[:-1]
    train, *rest = map(Split, inputs, np.split(numbers.astype(np.int32), ends))
    if rest:
        test = rest[0]
    else:
        kept, fields["test_rows"] = split_rows(train.labels, reading)
        train, test = train[kept], train[fields["test_rows"]]
    dataset = Dataset(name, train, test, **fields)
    for doubt in _doubts(dataset):
        warnings.warn(f"{name} {doubt}.", stacklevel=2)
    return dataset


def split_rows(labels: np.ndarray, reading: Reading) -> tuple[np.ndarray, np.ndarray]:
    """The training rows and the test rows of a source that has one part."""
    return hold_out_rows(labels, max(1, round(_TEST_SHARE * len(labels))), reading.data_seed)


def class_order(names: Iterable[str]) -> tuple[str, ...]:
    """Alphabetical, except that the number 2 comes before 10."""
    ordered = sorted(names)
    are_numbers = all(text.removeprefix("-").isdecimal() for text in ordered)
    return tuple(sorted(ordered, key=int) if are_numbers else ordered)


def _loaded(inputs: Lazy, labels: Any) -> Part:
    images, whole = inputs.load()
    warn_of_skipped(inputs, whole)
    return (images, labels) if whole.all() else (images[whole], np.asarray(labels)[whole])


def _doubts(dataset: Dataset) -> Iterator[str]:
    """What is valid, and yet more often a mistake than not."""
    names, train, test = np.array(dataset.class_names), dataset.train, dataset.test
    if len(unseen := names[np.setdiff1d(test.labels, train.labels)].tolist()):
        yield f"has no training example of {listed(unseen)}"
    counts = np.bincount(np.concatenate([train.labels, test.labels]), minlength=len(names))
    odd = np.isin(np.strings.lower(names), _NO_CLASS) | np.strings.startswith(names, "#")
    odd = (odd & (counts < counts.max() / 2)) | ((counts == 1) & (counts.mean() >= 5))
    if odd.any():
        yield f"has few examples of {listed(names[odd].tolist())}, which may be a gap in its labels"
    few = [sample(s, 32) if dataset.is_streamed else sample(s)[:500] for s in (train, test)]
    small, large = sorted(np.quantile(abs(inputs), 0.95) for inputs in few)
    if large > 20 * small > 0 and len(test) > 2:
        yield f"reaches {small:.2g} in one part and {large:.2g} in the other; scale them alike"
    if dataset.bounds == (0, 1):
        seen = few[0] if dataset.is_streamed else train.inputs
        peak = float(seen.max()) * (1 if seen.dtype == np.uint8 else 255)
        if peak <= 16:
            yield f"is very dark, with levels up to {peak:.3g} of 255; stretch them to fill that"


def _number_classes(name: str, labels: np.ndarray) -> tuple[tuple[str, ...], np.ndarray]:
    """The distinct labels in order, and each label's place among them."""
    values, numbers = np.unique(labels, return_inverse=True)
    names = tuple(map(str, values))
    if len(names) < 2:
        raise ValueError(f"{name} needs at least two classes; its labels are all {listed(names)}.")
    if len(names) > max(10, 0.9 * len(labels)):
        raise ValueError(
            f"{name} has {len(names):,} classes in {len(labels):,} examples ({listed(names)}), so "
            "these are hardly its labels."
        )
    places = {text: place for place, text in enumerate(class_order(names))}
    return tuple(places), np.array([places[text] for text in names])[numbers]
