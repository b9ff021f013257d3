"""Folders of images by class, and Tiny-ImageNet's own layout."""

import math
import re
import warnings
from pathlib import Path

from pdejax.data.dataset import Dataset
from pdejax.data.readers import images
from pdejax.data.readers.reading import Reading, assemble, listed, part_name, parts_to_read

# The class of each file, in the order of reading.
Labelled = dict[Path, str]

_ANNOTATIONS = Path("val", "val_annotations.txt")


def read_folders(folder: Path, reading: Reading) -> Dataset | None:
    """The data set in `folder`, or None if it has no folders with images."""
    folders = _subfolders(folder)
    if (folder / _ANNOTATIONS).is_file() and (folder / "wnids.txt").is_file():
        return _read("tiny-imagenet", _tiny_imagenet(folder), reading, "tiny-imagenet")
    if len(folders) == 1 and _part_of(folders[0]) is None:  # As an archive unpacks.
        return read_folders(folders[0], reading)
    if not any(images.is_image(file) for inner in folders for file in images.files_under(inner)):
        return None
    found = _parts(folders) or {"train": folder}
    chosen = parts_to_read(folder, list(found))
    return _read(folder.name, {name: _by_class(found[name]) for name in chosen}, reading)


def _subfolders(folder: Path) -> list[Path]:
    return [path for path in images.entries(folder) if path.is_dir()]


def _part_of(folder: Path) -> str | None:
    """The part that a name such as `train` or `test_set` means."""
    return next(
        filter(None, map(part_name, re.findall("[a-zA-Z][a-z]+|[A-Z]+", folder.name))), None
    )


def _parts(folders: list[Path]) -> dict[str, Path]:
    """Those of train, test and val that have folders by class. A class of trains has none."""
    found: dict[str, Path] = {}
    unused = []
    for folder in folders:
        name, inner = _part_of(folder), _subfolders(folder)
        if len(inner) == 1 and _part_of(inner[0]) == name:  # Such as train/train.
            folder, inner = inner[0], _subfolders(inner[0])
        if name is None or [path.name for path in inner] in ([], ["images"]):
            unused.append(folder)
        elif found.setdefault(name, folder) != folder:
            raise ValueError(f"{found[name]} and {folder} are both a {name} part; keep one.")
    if found and unused:
        warnings.warn(f"Left out, as no part with classes: {listed(unused)}.", stacklevel=2)
    return found


def _by_class(folder: Path) -> Labelled:
    found: Labelled = {}
    strays = []
    for path in images.entries(folder):
        if not path.is_dir():
            if images.is_image(path):
                raise ValueError(f"{path} is in no class's folder; move it into one, or away.")
            continue
        parts = [p for p in (path, *_subfolders(path)) if part_name(p.name) in ("test", "val")]
        if parts:
            raise ValueError(
                f"{parts[0]} is named as a part, but lies where classes do. Lay the images out as "
                "train/CLASS/ and test/CLASS/, or as CLASS/ alone."
            )
        files = images.files_under(path)
        found |= {file: path.name for file in files if images.is_image(file)}
        strays += [file for file in files if not images.is_image(file)] if files else [path]
    images.warn_of_strays(strays)
    if not found:
        raise ValueError(f"{folder} holds no image.")
    inner = [{path.name for path in _subfolders(each)} for each in _subfolders(folder)]
    if len(shared := set.intersection(*inner)) > 1:
        warnings.warn(
            f"The classes are the folders in {folder}, not the {listed(sorted(shared))} in each.",
            stacklevel=2,
        )
    return found


def _tiny_imagenet(folder: Path) -> dict[str, Labelled]:
    """Its `test` has no labels, so `val` is the test set. Classes are named by WordNet ID."""
    classes = sorted((folder / "wnids.txt").read_text(encoding="utf-8-sig").split())
    train: Labelled = {}
    for name in classes:
        inner = folder / "train" / name
        files = filter(images.is_image, images.files_under(inner) if inner.is_dir() else [])
        before = len(train)
        train |= dict.fromkeys(files, name)
        if len(train) == before:
            raise ValueError(f"{inner} holds no image, although wnids.txt lists it.")
    # By name, since people often sort these files into folders by class.
    files_by_name = {f.name: f for f in images.files_under(folder / "val") if images.is_image(f)}
    path, test = folder / _ANNOTATIONS, {}
    for number, line in enumerate(path.read_text(encoding="utf-8-sig").splitlines(), 1):
        if line.strip():
            file, name, *_ = *line.split(), ""
            if file not in files_by_name or name not in classes:
                cause = f"class {name!r}" if file in files_by_name else f"image {file!r}"
                raise ValueError(f"{path}, line {number}: there is no {cause}.")
            test[files_by_name.pop(file)] = name
    if files_by_name:
        raise ValueError(f"{path} has no line for {listed(list(files_by_name))}.")
    return {"train": train, "val": test}


def _read(
    name: str, parts: dict[str, Labelled], reading: Reading, benchmark: str | None = None
) -> Dataset:
    paths = [path for part in parts.values() for path in part]
    shape = images.common_shape(paths, reading)
    reading.check_size(name, len(paths) * math.prod(shape))
    read = {
        key: (images.read_images(list(part), shape), list(part.values()))
        for key, part in parts.items()
    }
    return assemble(name, read, reading, benchmark=benchmark)
