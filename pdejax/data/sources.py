"""From a name or a path to a data set."""

import dataclasses
import math
import os
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pdejax._util import checks, files, options
from pdejax.data.dataset import Dataset, Split
from pdejax.data.encoding import Encoding
from pdejax.data.moons import moons
from pdejax.data.readers import arrays, cifar, download, folders, framing, idx, mapped, tfds
from pdejax.data.readers.listing import Folder
from pdejax.data.readers.reading import Reading
from pdejax.data.scale import DEVIATIONS
from pdejax.data.tables import reader as tables
from pdejax.data.tables.cells import is_frame
from pdejax.data.tables.sheet import is_table

Source = Any  # A name, a path, a pair of arrays or a DataFrame.
TABLE_OPTIONS = ("label_column", "drop_columns", "keep_columns")

ACCEPTED = (
    "moons, cifar10, cifar100, tfds:NAME, or a path: CIFAR's or MNIST's files, a folder of images "
    "by class or with a table of labels, an .npz file, a folder of .npy files, or a table as CSV, "
    "Parquet or Excel"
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
    drop_columns: Sequence[str | int] = (),
    keep_columns: Sequence[str | int] = (),
    image_size: int | None = None,
    max_gigabytes: float = Reading.max_gigabytes,
    crop_share: float | None = None,
    interpolation: str = Reading.interpolation,
    streaming: str = "needed",
    workers: int | None = None,
    skip_broken: bool = False,
) -> Dataset:
    """Reads a data set. Images are NHWC, and stay uint8 if they are; vectors are float32.

    Args:
        source: "moons", "cifar10", "cifar100", "tfds:NAME", or a path to CIFAR's or MNIST's
            files, Tiny-ImageNet, a folder of images by class or with a table of labels, an `.npz`
            file, a folder of `.npy` files, a table, or a folder with a training and a test table.
            It may also be a DataFrame, or arrays: `(x, y)`, or
            `((x_train, y_train), (x_test, y_test))`. docs/data.md says how each is read.
        seed: Draws the half-moon points, or the stratified fifth that is the test set of a source
            without one.
        label_column: A table's label column, by name or by number from 1. By default the one
            named label, class, target, labels or y, else the last.
        drop_columns: The columns of a table to leave out, by name or by number.
        keep_columns: Those to use although they look like identifiers or free text.
        image_size: Resizes images to so many pixels square.
        max_gigabytes: Data that would take more memory is streamed from disk if it is images, and
            else refused before it is read.
        crop_share: The share of an image file's shorter side that its centre crop keeps; 0
            stretches the whole image. By default 1 above 64 pixels, and else 0.
        interpolation: "bilinear" or "bicubic", for image files.
        streaming: "needed" streams only past `max_gigabytes`. "auto", the default of `train`, also
            streams past 150,000 files or 1 GB of photographs. "always" streams whatever can be.
        workers: The threads that decode images; by default one for each core.
        skip_broken: Whether to pass over images that cannot be read. A warning counts them.

    Returns:
        A `Dataset`, with `.train` and `.test` (each `.inputs` and `.labels`) and `.class_names`.
        For a table, `print(dataset.encoding)` says what each column became.
        Streamed inputs stay on disk: choose rows of them, and read those with `np.asarray`.

    Examples:
        >>> load_dataset("moons").train.inputs.shape
        (500, 2)
    """
    options.seed("seed", seed)
    columns: dict[str, Any] = {
        "label_column": label_column,
        "drop_columns": drop_columns,
        "keep_columns": keep_columns,
    }
    reading = Reading(
        data_seed=seed,
        **columns,
        image_size=image_size,
        max_gigabytes=max_gigabytes,
        crop_share=crop_share,
        interpolation=interpolation,
        streaming=streaming,
        workers=workers,
        skip_broken=skip_broken,
    )
    dataset = read(source, reading)
    if dataset.is_streamed and streaming != "always":
        warnings.warn(storage(dataset), stacklevel=2)
    return dataset


def storage(dataset: Dataset) -> str:
    """Whether the images are in memory or on disk, as a sentence."""
    parts = [dataset.test] if dataset.train is dataset.test else [dataset.train, dataset.test]
    size = f"{math.ceil(sum(part.inputs.nbytes for part in parts) / 1e6):,} MB"
    if not dataset.is_streamed:
        return f"The images of {dataset.name} are held in memory, in {size}."
    workers = dataset.train.inputs.workers
    return (
        f"The images of {dataset.name} would take {size}, and are streamed by {workers} worker(s)."
    )


def read(source: Source, reading: Reading, known: Encoding | None = None) -> Dataset:
    """A table is encoded as a trained model takes it, if that encoding is `known`."""
    options.validate(reading)
    is_path = isinstance(source, str | os.PathLike)
    if not (is_path or is_frame(source) or isinstance(source, tuple | list)):
        raise TypeError(
            "data must be a name, a path, a DataFrame or a pair of arrays (x, y); got "
            f"{type(source).__name__}."
        )
    located = locate(source) if is_path else None
    if not has_table(located or source):
        for name in (name for name in TABLE_OPTIONS if getattr(reading, name)):
            raise ValueError(f"--{name} is for tables, and {located or 'this'} is none; drop it.")
    if is_path:
        dataset = _read_named(source, reading, known)
    elif is_frame(source):
        dataset = tables.read_table(source, reading, known)
    else:
        dataset = arrays.read_arrays(source, reading)
    if reading.image_size is not None:
        dataset = resized(dataset, reading.image_size, reading)
    return with_columns(dataclasses.replace(dataset, source=located, reading=reading))


def with_columns(dataset: Dataset) -> Dataset:
    """Any vectors but half-moon's are a table, in which each column has its own scale."""
    if dataset.is_images or dataset.benchmark == "moons":
        return dataset
    encoding = dataset.encoding or Encoding.of_vectors(dataset.train.inputs)
    return dataclasses.replace(dataset, encoding=encoding, units=DEVIATIONS)


def has_table(source: Source) -> bool:
    """Whether `source` is a table, or a folder with one in it."""
    if not isinstance(source, str | os.PathLike):
        return is_frame(source)
    path = Path(source).expanduser()
    return any(map(is_table, [path, *(path.iterdir() if path.is_dir() else [])]))


def _read_named(
    source: str | os.PathLike[str], reading: Reading, known: Encoding | None
) -> Dataset:
    located = locate(source)
    if located == "moons":
        dataset = moons(reading.data_seed)
    elif located.startswith("tfds:"):
        dataset = tfds.read_tfds(located.removeprefix("tfds:"), reading)
    elif located in download.ARCHIVES:
        dataset = _read_path(download.fetch(located), reading, known)
    elif Path(located).exists():
        dataset = _read_path(Path(located), reading, known)
    else:
        hint = checks.suggestion(os.fspath(source), ("moons", *download.ARCHIVES))
        raise ValueError(
            f"There is no data set or path {os.fspath(source)!r}.{hint} Give {ACCEPTED}."
        )
    return dataset


def _read_path(path: Path, reading: Reading, known: Encoding | None) -> Dataset:
    dataset = None
    if path.is_dir():
        folder = Folder(path)
        dataset = (
            cifar.read_cifar(path, reading)
            or idx.read_folder(path, reading)
            or arrays.read_npy_folder(path, reading)
            or (None if _has_images(folder) else tables.read_folder(path, reading, known))
            or folders.read_folders(folder, reading)
        )
    elif cifar.is_archive(path):
        dataset = cifar.read_cifar(path, reading)
    elif path.suffix.lower() == ".npz":
        dataset = arrays.read_npz(path, reading)
    elif is_table(path):
        dataset = tables.read_table(path, reading, known)
    if dataset is None:
        raise ValueError(f"{path} is no data set that pdejax knows. Give {ACCEPTED}.")
    return dataset


def _has_images(folder: Folder) -> bool:
    return any(file.is_image for file in folder.walk())


def resized(dataset: Dataset, size: int, reading: Reading) -> Dataset:
    if not dataset.is_images:
        raise ValueError(f"--image_size is for images, and {dataset.name} has none; drop it.")
    if dataset.train.inputs.shape[1:3] == (size, size):
        return dataset
    splits = {f"the {part} of {dataset.name}": getattr(dataset, part) for part in ("train", "test")}
    stored = {where: split.inputs for where, split in splits.items()}
    inputs: list[Any] = mapped.streamed(stored, reading) or [
        framing.resize(x, (size, size)) for x in stored.values()
    ]
    train, test = map(Split, inputs, (split.labels for split in splits.values()))
    return dataclasses.replace(dataset, train=train, test=test)
