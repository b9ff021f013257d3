"""What every reader shares: the user's options, the size limit, and the numbering of classes."""

import dataclasses
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from pdejax._util import checks, options
from pdejax._util.options import option
from pdejax.data.dataset import Dataset, Split, hold_out_rows, sample

_TEST_SHARE = 0.2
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
Part = tuple[np.ndarray, Any]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Reading:
    """How to read a data source."""

    data_seed: int = option(
        0, "Seeds half-moon, and the test and validation splits.", check=options.seed
    )
    label_column: str | None = option(
        None,
        "A table's label column, by name or by number from 1. By default the one named label, "
        "class or target, else the last.",
    )
    image_size: int | None = option(
        None, "Resize images to so many pixels square.", check=checks.count
    )
    max_gigabytes: float = option(
        8.0, "Refuse data that would take more memory.", check=checks.positive
    )

    def check_size(self, where: object, num_bytes: float) -> None:
        if num_bytes > self.max_gigabytes * 1e9:
            raise ValueError(
                f"{where} would take {num_bytes / 1e9:.3g} GB of memory, past the limit of "
                f"{self.max_gigabytes:g} GB. Use fewer examples, shrink image files with "
                "--image_size, or raise --max_gigabytes."
            )


def part_name(text: str) -> str | None:
    """The part (train, test or val) that `text` is a usual spelling of, if any."""
    return _PART_NAMES.get(text.lower())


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


def assemble(name: str, parts: Mapping[str, Part], reading: Reading, **fields: Any) -> Dataset:
    """Numbers the classes alike in all parts, and splits off a test part if there is none.

    Args:
        parts: As `parts_to_read` orders them.
        fields: Of the `Dataset`. With `class_names`, the labels are class numbers already.
    """
    inputs, labels = zip(*parts.values(), strict=True)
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
        size = max(1, round(_TEST_SHARE * len(train)))
        kept, fields["test_rows"] = hold_out_rows(train.labels, size, reading.data_seed)
        train, test = train[kept], train[fields["test_rows"]]
    dataset = Dataset(name, train, test, **fields)
    for doubt in _doubts(dataset):
        warnings.warn(f"{name} {doubt}.", stacklevel=2)
    return dataset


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
    small, large = sorted(np.quantile(abs(sample(s)[:500]), 0.95) for s in (train, test))
    if large > 20 * small > 0 and len(test) > 2:
        yield f"reaches {small:.2g} in one part and {large:.2g} in the other; scale them alike"
    if train.inputs.dtype == np.uint8 and (peak := train.inputs.max()) <= 16:
        yield f"is very dark, with levels up to {peak} of 255; stretch them to the full range"


def _number_classes(name: str, labels: np.ndarray) -> tuple[tuple[str, ...], np.ndarray]:
    """The distinct labels in order, and each label's place among them."""
    values, numbers = np.unique(labels, return_inverse=True)
    names = tuple(map(str, values))
    if len(names) < 2:
        raise ValueError(f"{name} needs at least two classes; its labels are all {listed(names)}.")
    if len(names) > max(10, 0.9 * len(labels)):
        raise ValueError(
            f"{name} has {len(names):,} classes in {len(labels):,} examples ({listed(names)}), so "
            "these are hardly its labels. For a table, name them with --label_column."
        )
    if all(text.removeprefix("-").isdecimal() for text in names):  # So that 2 comes before 10.
        order = sorted(range(len(names)), key=lambda i: int(names[i]))
        return tuple(names[i] for i in order), np.argsort(order)[numbers]
    return names, numbers


def listed(names: Sequence[object], most: int = 3) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(repr(str(name)) for name in names[:most]) + more
