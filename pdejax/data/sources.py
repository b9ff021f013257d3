"""From a name or a path to a data set."""

import os
from pathlib import Path

from pdejax.data.cifar import read_cifar
from pdejax.data.dataset import Dataset
from pdejax.data.moons import moons

_ACCEPTED = "Give 'moons', or a folder with the binary files of CIFAR-10 or CIFAR-100."


def locate(source: str | os.PathLike[str]) -> str:
    """`source` in a form that means the same from any working directory."""
    if not os.fspath(source):
        raise ValueError(f"The data source is empty. {_ACCEPTED}")
    return "moons" if source == "moons" else str(Path(source).expanduser().absolute())


def load_dataset(source: str | os.PathLike[str], *, seed: int = 0) -> Dataset:
    """Reads a data set. Inputs stay as stored: images are uint8 NHWC.

    Args:
        source: "moons", or a folder with the official binary files of CIFAR-10 or CIFAR-100.
        seed: Draws the half-moon points.

    Returns:
        A `Dataset`, with `.train` and `.test` (each `.inputs` and `.labels`) and `.class_names`.

    >>> load_dataset("moons").train.inputs.shape
    (500, 2)
    """
    located = locate(source)
    if located == "moons":
        return moons(seed)
    if not Path(located).exists():
        raise ValueError(f"There is no data set or folder {os.fspath(source)!r}. {_ACCEPTED}")
    dataset = read_cifar(Path(located))
    if dataset is None:
        raise ValueError(f"{located} is not a folder of CIFAR binary files. {_ACCEPTED}")
    return dataset
