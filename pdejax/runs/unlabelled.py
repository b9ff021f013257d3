"""New files, read as a run's own data was."""

import math
import warnings
from pathlib import Path

import numpy as np

from pdejax.data.facts import DataFacts
from pdejax.data.readers import arrays, images, sheet, tables
from pdejax.data.readers.reading import Reading


def read_unlabelled(path: Path, facts: DataFacts, reading: Reading) -> tuple[list[str], np.ndarray]:
    """A name for each example in a file or folder, and the examples as the model takes them."""
    shape, suffix = facts.input_shape, path.suffix.lower()
    if not path.exists():
        raise ValueError(f"There is no file or folder {path}.")
    if suffix in (".npy", ".npz"):
        inputs = _from_array(*arrays.read_inputs(path, reading), facts)
        return [f"{path}[{row}]" for row in range(len(inputs))], inputs
    if len(shape) == 1:
        if suffix not in sheet.SUFFIXES:
            raise ValueError(f"This model takes a table, an .npy or an .npz file; {path} is none.")
        rows, inputs = tables.read_features(
            path, reading, shape[0], facts.feature_names, facts.class_names
        )
        return [f"{path}:{row}" for row in rows], inputs
    if facts.bounds != (0, 1) or shape[2] not in (1, 3):
        raise ValueError("This model was trained on arrays that are no plain images; give an .npy.")
    files = images.files_under(path) if path.is_dir() else [path]
    paths = [file for file in files if images.is_image(file) or file == path]
    if not paths:
        raise ValueError(f"{path} holds no image.")
    images.warn_of_strays(sorted(set(files) - set(paths)))
    reading.check_size(path, len(paths) * math.prod(shape))
    return [str(file) for file in paths], images.read_images(paths, shape)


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
        inputs = images.resize(inputs if plain_images else inputs.astype(np.float32), shape[:2])
    if inputs.shape[1:] != shape:
        raise ValueError(
            f"{where} has examples of shape {inputs.shape[1:]}; the model takes {shape}."
        )
    return inputs if plain_images else arrays.as_float32(where, inputs)
