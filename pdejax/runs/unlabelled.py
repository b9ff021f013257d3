"""New files, read as a run's own data was."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np

from pdejax.data.dataset import readable
from pdejax.data.facts import DataFacts
from pdejax.data.readers import arrays, framing, listing
from pdejax.data.readers.images import Files
from pdejax.data.readers.mapped import Mapped
from pdejax.data.readers.reading import Reading
from pdejax.data.tables.matching import read_features
from pdejax.data.tables.sheet import is_table


def read_unlabelled(path: Path, facts: DataFacts, reading: Reading) -> tuple[list[str], Any]:
    """A name for each example in a file or folder, and the examples as the model takes them.

    Images that are too many for memory come as a lazy array.
    """
    shape, suffix = facts.input_shape, path.suffix.lower()
    if not path.exists():
        raise ValueError(f"There is no file or folder {path}.")
    if suffix in (".npy", ".npz"):
        where, array = arrays.read_inputs(path, reading)
        if reading.fits(array.nbytes):
            inputs: Any = _from_array(where, np.array(array), facts)
        else:
            inputs = _mapped(where, array, facts, reading)
        return [f"{path}[{row}]" for row in range(len(inputs))], inputs
    if is_table(path) and (len(shape) == 1 or shape[2] == 1):
        rows, inputs = read_features(path, reading, facts.columns, facts.class_names)
        if len(shape) == 3:
            inputs = _from_array(str(path), inputs.reshape(-1, *shape), facts)
        return [f"{path}:{row}" for row in rows], inputs
    if len(shape) == 1:
        raise ValueError(f"This model takes a table, an .npy or an .npz file; {path} is none.")
    if facts.bounds != (0, 1) or shape[2] not in (1, 3):
        raise ValueError("This model was trained on arrays that are no plain images; give an .npy.")
    given = listing.File(str(path), path.stat().st_size)
    every = listing.Folder(path).walk() if path.is_dir() else [given]
    files = [file for file in every if file.is_image or file is given]
    if not files:
        raise ValueError(f"{path} holds no image.")
    listing.warn_of_strays([file.path for file in every if not (file.is_image or file is given)])
    images = reading.lazy(Files(str(path), files, framing.Framing.of(shape, reading)))
    images = images[readable(images)]
    names = [files[row].path for row in images.rows]
    return names, images if reading.streams(images.shape, from_files=True) else np.asarray(images)


def _mapped(where: str, array: np.ndarray, facts: DataFacts, reading: Reading) -> Any:
    """The first rows stand for all in the checks. They must need no more than a cast."""
    shaped, first = arrays.channels_last(where, array), _from_array(where, array[:64].copy(), facts)
    if shaped.ndim != 4 or shaped.shape[1:] != first.shape[1:] or shaped.dtype != first.dtype:
        reading.check_size(where, array.nbytes)
    return reading.lazy(Mapped(where, shaped, None))


def _from_array(where: str, array: np.ndarray, facts: DataFacts) -> np.ndarray:
    shape = facts.input_shape
    if array.shape == shape or (*array.shape, 1) == shape:  # A single example.
        array = array[None]
    if array.ndim == len(shape) == 3 and array.shape[2] == 3 != shape[1]:
        raise ValueError(f"{where} looks like one colour image; the model takes {shape}.")
    plain_images = facts.bounds == (0, 1)
    inputs = arrays.as_inputs({where: array})[0] if plain_images else arrays.arranged(where, array)
    if facts.bounds is not None and not (plain_images and inputs.dtype == np.uint8):
        (low, high), least, most = facts.bounds, inputs.min(), inputs.max()
        if least < low or most > high or 0 < most <= high / 255:
            raise ValueError(
                f"{where} spans [{least:g}, {most:g}], and this model was trained on "
                f"[{low:g}, {high:g}]. Scale it alike."
            )
    if len(shape) == 3 and inputs.shape[3:] == shape[2:] and inputs.shape[1:] != shape:
        warnings.warn(f"{where} is resized to the model's {shape[1]}×{shape[0]}.", stacklevel=2)
        inputs = framing.resize(inputs if plain_images else inputs.astype(np.float32), shape[:2])
    if inputs.shape[1:] != shape:
        raise ValueError(
            f"{where} has examples of shape {inputs.shape[1:]}; the model takes {shape}."
        )
    if len(shape) == 1:
        facts.columns.warn_if_far(where, inputs)
    return inputs if plain_images else arrays.as_float32(where, inputs)
