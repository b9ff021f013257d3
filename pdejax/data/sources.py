"""From a name or a path to a data set."""

import dataclasses
import os
from pathlib import Path
from typing import Any

from pdejax._util import checks, files, options
from pdejax.data.dataset import Dataset, Split
from pdejax.data.moons import moons
from pdejax.data.readers import arrays, cifar, download, folders, images, sheet, tables, tfds
from pdejax.data.readers.reading import Reading

Source = str | os.PathLike[str] | tuple[Any, Any]

ACCEPTED = (
    "moons, cifar10, cifar100, tfds:NAME, or a path: CIFAR's files, a folder of images by class, "
    "an .npz file, or a CSV or TSV table"
)


def locate(source: str | os.PathLike[str]) -> str:
    """`source` in a form that means the same from any working directory."""
    if not os.fspath(source):
        raise ValueError(f"The data source is empty. Give {ACCEPTED}.")
    if isinstance(source, str) and (
        source in ("moons", *download.ARCHIVES) or source[:5] == "tfds:"
    ):
        return source
    return str(files.local(source).absolute())


def load_dataset(
    source: Source,
    *,
    seed: int = 0,
    label_column: str | int | None = None,
    image_size: int | None = None,
    max_gigabytes: float = Reading.max_gigabytes,
) -> Dataset:
    """Reads a data set. Images are NHWC, and stay uint8 if they are; vectors are float32.

    Args:
        source: "moons", "cifar10", "cifar100", "tfds:NAME", or a path to CIFAR's files,
            Tiny-ImageNet, a folder of images by class, an `.npz` file, or a CSV or TSV table.
            It may also be arrays: `(x, y)`, or `((x_train, y_train), (x_test, y_test))`.
            docs/data.md says how each is read.
        seed: Draws the half-moon points, or the stratified fifth that is the test set of a source
            without one.
        label_column: A table's label column, by name or by number from 1. By default the one
            named label, class or target, else the last.
        image_size: Resizes images to so many pixels square.
        max_gigabytes: Data that would take more memory is refused before it is read.

    Returns:
        A `Dataset`, with `.train` and `.test` (each `.inputs` and `.labels`) and `.class_names`.

    >>> load_dataset("moons").train.inputs.shape
    (500, 2)
    """
    options.seed("seed", seed)
    column = None if label_column is None else str(label_column)
    reading = Reading(
        data_seed=seed, label_column=column, image_size=image_size, max_gigabytes=max_gigabytes
    )
    return read(source, reading)


def read(source: Source, reading: Reading) -> Dataset:
    options.validate(reading)
    if not isinstance(source, str | os.PathLike | tuple | list):
        raise TypeError(
            f"data must be a name, a path or a pair of arrays (x, y); got {type(source).__name__}."
        )
    located = None if isinstance(source, tuple | list) else locate(source)
    if reading.label_column is not None and not is_table(located or ""):
        raise ValueError(f"--label_column is for tables, and {located or 'this'} is none; drop it.")
    if isinstance(source, tuple | list):
        dataset = arrays.read_arrays(source, reading)
    else:
        dataset = _read_named(source, reading)
    if reading.image_size is not None:
        dataset = resized(dataset, reading.image_size, reading)
    return dataclasses.replace(dataset, source=located, reading=reading)


def is_table(source: str | os.PathLike[str]) -> bool:
    return os.fspath(source).lower().endswith(sheet.SUFFIXES)


def _read_named(source: str | os.PathLike[str], reading: Reading) -> Dataset:
    located = locate(source)
    if located == "moons":
        dataset = moons(reading.data_seed)
    elif located.startswith("tfds:"):
        dataset = tfds.read_tfds(located.removeprefix("tfds:"), reading)
    elif located in download.ARCHIVES:
        dataset = _read_path(download.fetch(located), reading)
    elif Path(located).exists():
        dataset = _read_path(Path(located), reading)
    else:
        hint = checks.suggestion(os.fspath(source), ("moons", *download.ARCHIVES))
        raise ValueError(
            f"There is no data set or path {os.fspath(source)!r}.{hint} Give {ACCEPTED}."
        )
    return dataset


def _read_path(path: Path, reading: Reading) -> Dataset:
    dataset = None
    if path.is_dir():
        dataset = cifar.read_cifar(path, reading) or folders.read_folders(path, reading)
    elif cifar.is_archive(path):
        dataset = cifar.read_cifar(path, reading)
    elif path.suffix.lower() == ".npz":
        dataset = arrays.read_npz(path, reading)
    elif path.suffix.lower() in sheet.SUFFIXES:
        dataset = tables.read_table(path, reading)
    if dataset is None:
        raise ValueError(f"{path} is no data set that pdejax knows. Give {ACCEPTED}.")
    return dataset


def resized(dataset: Dataset, size: int, reading: Reading) -> Dataset:
    if not dataset.is_images:
        raise ValueError(f"--image_size is for images, and {dataset.name} has none; drop it.")
    each = size * size * dataset.train.inputs[0, 0, 0].nbytes
    reading.check_size(dataset.name, each * (len(dataset.train) + len(dataset.test)))
    train, test = (
        Split(images.resize(split.inputs, (size, size)), split.labels)
        for split in (dataset.train, dataset.test)
    )
    return dataclasses.replace(dataset, train=train, test=test)
