"""From a name or a path to a data set."""

import dataclasses
import os
from pathlib import Path

from pdejax._util import checks, options
from pdejax.data.dataset import Dataset, Split
from pdejax.data.moons import moons
from pdejax.data.readers import arrays, cifar, download, folders, images, sheet, tables, tfds
from pdejax.data.readers.reading import Reading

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
    return str(Path(source).expanduser().absolute())


def load_dataset(
    source: str | os.PathLike[str],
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


def read(source: str | os.PathLike[str], reading: Reading) -> Dataset:
    options.validate(reading)
    located = locate(source)
    if reading.label_column is not None and not located.lower().endswith(sheet.SUFFIXES):
        raise ValueError(f"--label_column is for tables, and {located} is none; drop it.")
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
    return dataset if reading.image_size is None else _resized(dataset, reading.image_size, reading)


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


def _resized(dataset: Dataset, size: int, reading: Reading) -> Dataset:
    if not dataset.is_images:
        raise ValueError(f"--image_size is for images, and {dataset.name} has none; drop it.")
    each = size * size * dataset.train.inputs[0, 0, 0].nbytes
    reading.check_size(dataset.name, each * (len(dataset.train) + len(dataset.test)))
    train, test = (
        Split(images.resize(split.inputs, (size, size)), split.labels)
        for split in (dataset.train, dataset.test)
    )
    return dataclasses.replace(dataset, train=train, test=test)
