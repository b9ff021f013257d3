"""Images or feature vectors as arrays: in memory, or in NumPy's files."""

import contextlib
import math
import re
import warnings
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pdejax._util.text import listed
from pdejax.data.dataset import Dataset
from pdejax.data.lazy import Lazy
from pdejax.data.readers import mapped
from pdejax.data.readers.reading import Reading, assemble, part_name, parts_to_read

_ROLES = {
    **dict.fromkeys(("x", "input", "image", "img", "data", "feature", "arr0"), "inputs"),
    **dict.fromkeys(("y", "label", "target", "arr1"), "labels"),
}
_NAME_KEYS = ("class_names", "label_names", "target_names", "classes")
_CHANNELS = (1, 3)


def read_npz(path: Path, reading: Reading) -> Dataset:
    with _opened(path, reading) as file:
        return _read_keyed(path, file.files, lambda key: _array(path, file, key), reading)


def read_npy_folder(folder: Path, reading: Reading) -> Dataset | None:
    """From `.npy` files that are named as the arrays of an `.npz` file are, if it has any."""
    paths = {path.stem: path for path in sorted(folder.glob("*.npy"))}
    if not any(_role(key)[1] == "inputs" for key in paths):
        return None
    return _read_keyed(folder, list(paths), lambda key: map_npy(paths[key]), reading)


def _read_keyed(
    path: Path, available: Sequence[str], get: Callable[[str], np.ndarray], reading: Reading
) -> Dataset:
    keys = _sort_keys(path, available)
    chosen = parts_to_read(path, list(keys))
    for name in chosen:
        if len(keys[name]) < 2:
            raise ValueError(
                f"{path} has {listed(list(keys[name].values()))} without its "
                f"{'labels' if 'inputs' in keys[name] else 'inputs'}."
            )
    arrays = {key: get(key) for name in chosen for key in keys[name].values()}
    names = next((get(key) for key in _NAME_KEYS if key in available), None)
    inputs = _held_or_streamed(
        {f"{keys[n]['inputs']} in {path}": arrays[keys[n]["inputs"]] for n in chosen}, reading
    )
    labels = [
        _as_labels(f"{keys[name]['labels']} in {path}", arrays[keys[name]["labels"]], len(x))
        for name, x in zip(chosen, inputs, strict=True)
    ]
    fields, every = {}, np.concatenate(labels)
    if names is not None and every.dtype.kind == "i":
        if (
            names.ndim != 1
            or len(set(names)) < len(names)
            or every.min() < 0
            or every.max() >= len(names)
        ):
            raise ValueError(
                f"{path} has {names.size} class names, but labels from {every.min()} to "
                f"{every.max()}. The names must differ, and the labels count from 0."
            )
        fields["class_names"] = tuple(_as_text(names).tolist())
    parts = dict(zip(chosen, zip(inputs, labels, strict=True), strict=True))
    return assemble(path.name, parts, reading, isinstance(inputs[0], Lazy), **fields)


def read_arrays(source: Sequence[Any], reading: Reading) -> Dataset:
    """From `(x, y)`, or from `((x_train, y_train), (x_test, y_test))`."""
    pairs = {"train": source}
    if len(source) == 2 and all(isinstance(part, tuple) and len(part) == 2 for part in source):
        pairs = {"train": source[0], "test": source[1]}
    parts = dict(zip(pairs, labelled(reading, *pairs.values()), strict=True))
    return assemble("arrays", parts, reading, isinstance(parts["train"][0], Lazy))


def labelled(reading: Reading, *pairs: Sequence[Any]) -> list[tuple[Any, np.ndarray]]:
    """Each `(x, y)` with its inputs as a model takes them, and its labels as integers or text."""
    if any(len(pair) != 2 for pair in pairs):
        raise ValueError("Give arrays as (x, y), or as ((x_train, y_train), (x_test, y_test)).")
    names = ["_train", "_test"] if len(pairs) > 1 else [""]
    given = (x if isinstance(x, np.memmap) else np.asarray(x) for x, _ in pairs)
    inputs = _held_or_streamed({f"x{n}": x for n, x in zip(names, given, strict=True)}, reading)
    found = []
    for name, x, (_, y) in zip(names, inputs, pairs, strict=True):
        labels = np.asarray(y)
        if labels.dtype == object and all(isinstance(label, str) for label in labels.flat):
            labels = labels.astype(str)  # As pandas holds text.
        found.append((x, _as_labels(f"y{name}", labels, len(x))))
    return found


def read_inputs(path: Path, reading: Reading) -> tuple[str, np.ndarray]:
    """Where the inputs of an `.npy` or `.npz` file are, and those inputs as they are stored."""
    if path.suffix.lower() == ".npy":
        return str(path), map_npy(path)
    with _opened(path, reading) as file:
        found = [key for key in file.files if _role(key)[1] == "inputs" or len(file.files) == 1]
        if len(found) != 1:
            raise ValueError(
                f"{path} must hold one array of inputs; it has {listed(file.files, 8)}."
            )
        return f"{found[0]} in {path}", _array(path, file, found[0])


def map_npy(path: Path) -> np.ndarray:
    """The array in a file, without reading it."""
    try:
        return np.lib.format.open_memmap(path, mode="r")
    except (ValueError, EOFError) as error:
        raise ValueError(f"{path} is truncated or not a plain .npy file ({error}).") from error


def _held_or_streamed(arrays: dict[str, np.ndarray], reading: Reading) -> Sequence[Any]:
    if on_disk := [array for array in arrays.values() if isinstance(array, np.memmap)]:
        shaped = {where: channels_last(where, array) for where, array in arrays.items()}
        if all(x.ndim == 4 for x in shaped.values()) and (lazy := mapped.streamed(shaped, reading)):
            return lazy
        reading.check_size(next(iter(arrays)), sum(array.nbytes for array in on_disk))
    return as_inputs({w: np.array(x) if on_disk else x for w, x in arrays.items()})


def as_inputs(arrays: dict[str, np.ndarray]) -> list[np.ndarray]:
    """float32 vectors or NHWC images, all of one type: uint8 if they hold 8-bit levels."""
    shaped = {where: arranged(where, array) for where, array in arrays.items()}
    low, high = min(x.min() for x in shaped.values()), max(x.max() for x in shaped.values())
    images = all(x.ndim == 4 for x in shaped.values())
    if images and high > 16 and any(x.max() <= 1 for x in shaped.values()):
        spans = [f"{where} is {x.dtype} up to {x.max():g}" for where, x in shaped.items()]
        raise ValueError(f"The parts are not scaled alike: {', and '.join(spans)}.")
    if images and low >= 0 and 1 < high <= 255 and all(map(_is_whole, shaped.values())):
        return [np.ascontiguousarray(x, np.uint8) for x in shaped.values()]
    if images and high > 255 and all(x.dtype == np.uint16 for x in shaped.values()):
        return [np.ascontiguousarray(x, np.float32) / np.float32(65535) for x in shaped.values()]
    return [as_float32(where, x) for where, x in shaped.items()]


def arranged(where: str, array: np.ndarray) -> np.ndarray:
    """Finite numbers as `[N, features]` or NHWC."""
    shaped = channels_last(where, array)
    if array.dtype.kind == "f":
        _check_finite(where, array, "NaN or infinity")
    return shaped


def channels_last(where: str, array: np.ndarray) -> np.ndarray:
    """A view of numbers as `[N, features]` or NHWC. It reads none of them."""
    if array.dtype.kind not in "biuf" or not 1 <= array.ndim <= 4 or array.size == 0:
        raise ValueError(
            f"{where} must hold feature vectors or images, as numbers; "
            f"it is {array.dtype} of shape {array.shape}."
        )
    if array.ndim in (1, 3):
        return array[..., None]
    if array.ndim == 2:
        return array
    _, first, middle, last = array.shape
    if (first in _CHANNELS) != (last in _CHANNELS):
        channels_first = first in _CHANNELS
    elif (first == middle) != (middle == last) and first not in _CHANNELS:
        channels_first = middle == last
    elif min(first, last) <= 4 < max(first, last):
        channels_first = first < last
    else:
        raise ValueError(f"{where} has shape {array.shape}, whose channels could be first or last.")
    return array.transpose(0, 2, 3, 1) if channels_first else array


def as_float32(where: str, array: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):
        single = np.ascontiguousarray(array, np.float32)
    _check_finite(where, single, "a number too large for float32")
    if array.ndim == 2 and array.itemsize >= 4 and array.dtype != np.float32:
        coarse = np.flatnonzero(abs(single - array).max(0) > 0.01 * array.std(0))
        coarse = coarse[array[:, coarse].min(0) < array[:, coarse].max(0)]
        if len(coarse):
            warnings.warn(
                f"Feature {coarse[0] + 1} of {where} varies too little about its mean for float32 "
                "to hold it; subtract that mean.",
                stacklevel=2,
            )
    return single


def _check_finite(where: str, array: np.ndarray, what: str) -> None:
    finite = np.isfinite(array).reshape(len(array), -1).all(1)
    if not finite.all():
        raise ValueError(f"{where}, row {finite.argmin()} (from 0), holds {what}.")


def _is_whole(array: np.ndarray) -> bool:
    return array.dtype.kind != "f" or all((row == row.round()).all() for row in array)


def _as_text(array: np.ndarray) -> np.ndarray:
    return (
        np.strings.decode(array, "utf-8", "replace")
        if array.dtype.kind == "S"
        else array.astype(str)
    )


def _as_labels(where: str, array: np.ndarray, count: int) -> np.ndarray:
    """`[count]` integers or strings."""
    if array.ndim not in (1, 2) or len(array) != count or array.dtype.kind not in "biufSU":
        raise ValueError(
            f"{where} must hold a label for each of the {count:,} inputs; "
            f"it is {array.dtype} of shape {array.shape}."
        )
    if array.size != count:
        wrong = ((array == 1).sum(1) != 1) | ((array != 0).sum(1) != 1)
        if wrong.any():
            raise ValueError(f"{where}, row {wrong.argmax()} (from 0), is not one-hot.")
        return array.argmax(1)
    array = array.ravel()
    if array.dtype.kind in "SU":
        array = np.strings.strip(_as_text(array))
        wrong = array == ""
    else:
        wrong = ~np.isfinite(array) | (array != np.floor(array.astype(float)))
    if wrong.any():
        raise ValueError(
            f"{where}, row {wrong.argmax()} (from 0), has label {array[wrong.argmax()].item()!r}."
            " Labels are whole numbers or text."
        )
    return array if array.dtype.kind == "U" else array.astype(np.int64)


@contextlib.contextmanager
def _opened(path: Path, reading: Reading) -> Iterator[np.lib.npyio.NpzFile]:
    """Checks the size that the arrays declare before any is read."""
    try:
        with zipfile.ZipFile(path) as archive:
            reading.check_size(path, sum(_size(archive, name) for name in archive.namelist()))
        with np.load(path, allow_pickle=False) as file:
            yield file
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise ValueError(f"{path} is damaged or not an .npz file ({error}).") from error


def _size(archive: zipfile.ZipFile, name: str) -> int:
    with archive.open(name) as member:
        try:
            first = np.lib.format.read_magic(member) == (1, 0)
            read = (
                np.lib.format.read_array_header_1_0
                if first
                else np.lib.format.read_array_header_2_0
            )
            shape, _, dtype = read(member)
        except ValueError as error:
            raise zipfile.BadZipFile(f"{name} is no array") from error
    kept = dtype == np.float32 or (dtype == np.uint8 and len(shape) > 2)
    return math.prod(shape) * (dtype.itemsize + (0 if kept else 4))  # With its copy in float32.


def _array(path: Path, file: np.lib.npyio.NpzFile, key: str) -> np.ndarray:
    try:
        return file[key]
    except ValueError as error:
        pickled = (
            "holds Python objects, which could run code. Save it with astype(str) or as numbers"
        )
        cause = pickled if "allow_pickle" in str(error) else f"is damaged ({error})"
        raise ValueError(f"{key} in {path} {cause}.") from error


def _role(key: str) -> tuple[str, str | None]:
    """The part and the role that a key such as `x_train` or `testLabels` names."""
    text = re.sub("[^a-z0-9]", "", key.lower())
    found = re.search("train(ing)?|test(ing)?|val(id(ation)?)?", text)
    rest = text.replace(found[0], "", 1) if found else text
    return (part_name(found[0]) if found else None) or "train", _ROLES.get(rest.removesuffix("s"))


def _sort_keys(path: Path, keys: Sequence[str]) -> dict[str, dict[str, str]]:
    """The key of each role in each part."""
    found: dict[str, dict[str, str]] = {}
    for key in keys:
        part, role = _role(key)
        if role is not None and found.setdefault(part, {}).setdefault(role, key) != key:
            raise ValueError(f"{path} has both {found[part][role]!r} and {key!r}; keep one.")
    if not found or "arr_2" in keys:
        raise ValueError(
            f"{path} has the arrays {listed(keys, 8)}. Name them x and y, or x_train, y_train, "
            "x_test and y_test."
        )
    unused = [key for key in keys if _role(key)[1] is None and key not in _NAME_KEYS]
    if unused:
        warnings.warn(f"{path}: {listed(unused)} left out, as no inputs or labels.", stacklevel=2)
    return found
