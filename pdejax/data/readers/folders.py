"""Folders of images by class, and Tiny-ImageNet's own layout."""

import warnings
from pathlib import Path

from pdejax._util.text import listed
from pdejax.data.dataset import Dataset
from pdejax.data.readers import label_tables, listing
from pdejax.data.readers.images import Labelled, read_labelled
from pdejax.data.readers.listing import Folder
from pdejax.data.readers.reading import Reading, part_in, part_name, parts_to_read

_ANNOTATIONS = Path("val", "val_annotations.txt")
_LAYOUTS = "Lay the images out as train/CLASS/ and test/CLASS/, or as CLASS/ alone"


def read_folders(folder: Folder, reading: Reading) -> Dataset | None:
    """The data set in `folder`, or None if it has no images."""
    if all(Path(folder.path, name).is_file() for name in (_ANNOTATIONS, "wnids.txt")):
        names = dict.fromkeys(("name", "benchmark"), "tiny-imagenet")
        return read_labelled(folder.path, _tiny_imagenet(folder), reading, **names)
    inner, tables = folder.folders, label_tables.tables_in(folder)
    with_images = [each for each in inner if each.has_images()]
    found = _parts(inner)
    # Folders such as `train` and `test_images` are no classes, and one folder is not either.
    has_classes = found or len([each for each in with_images if not part_in(each.name)]) > 1
    if tables and (reading.label_column is not None or not has_classes):
        if parts := label_tables.read_labels(folder, tables, reading):
            return read_labelled(folder.path, parts, reading)
        if reading.label_column is not None:
            raise ValueError(f"No column of {listed(tables)} names the images in {folder}.")
    if len(inner) == 1 and part_in(inner[0].name) is None:  # As an archive unpacks.
        return read_folders(inner[0], reading)
    if not with_images:
        return None
    if not found:
        _check_classes(folder, tables if has_classes else [])
    elif unused := [each for each in inner if each not in found.values()]:
        warnings.warn(f"Left out, as no part with classes: {listed(unused)}.", stacklevel=2)
    found = {name: _unwrapped(part) for name, part in found.items()} or {"train": folder}
    chosen = parts_to_read(folder, list(found))
    return read_labelled(folder.path, {name: _by_class(found[name]) for name in chosen}, reading)


def _unwrapped(part: Folder) -> Folder:
    """Such as train/train."""
    nested = len(part.folders) == 1 and part_in(part.folders[0].name) == part_in(part.name)
    return part.folders[0] if nested else part


def _parts(folders: list[Folder]) -> dict[str, Folder]:
    """Those of train, test and val that have folders by class. A class of trains has none."""
    found: dict[str, Folder] = {}
    for folder in folders:
        name = part_in(folder.name)
        if name is None or [f.name for f in _unwrapped(folder).folders] in ([], ["images"]):
            continue
        if found.setdefault(name, folder) is not folder:
            raise ValueError(f"{found[name]} and {folder} are both a {name} part; keep one.")
    is_class = len(folders) > len(found) == 1 and "train" not in found  # Such as `valid`.
    return {} if is_class and not any(part_in(f.name) == "train" for f in folders) else found


def _check_classes(folder: Folder, tables: list[str]) -> None:
    """The folders in `folder` are about to become classes, and may be meant otherwise."""
    named = {part_in(inner.name): inner for inner in folder.folders}
    if "train" in named and (other := named.get("test") or named.get("val")):
        raise ValueError(
            f"{named['train']} and {other} are named as parts, but have no folders by class. "
            f"{_LAYOUTS}, or put a table of file names and labels beside them."
        )
    for inner in folder.folders:
        if part_name(inner.name) in ("test", "val") and len(folder.folders) > 2:
            warnings.warn(f"{inner} is read as a class, not as a part of the data.", stacklevel=2)
    if tables := [path for path in tables if not path.lower().endswith(".txt")]:
        warnings.warn(
            f"The classes are the folders in {folder}. To take them from {listed(tables)} "
            "instead, give --label_column.",
            stacklevel=2,
        )


def _by_class(folder: Folder) -> Labelled:
    found: Labelled = {}
    strays = []
    for file in folder.files:
        if file.is_image:
            raise ValueError(f"{file.path} is in no class's folder; move it into one, or away.")
    for inner in folder.folders:
        for part in inner.folders:
            if part_name(part.name) in ("test", "val"):
                raise ValueError(f"{part} is named as a part, but lies in a class. {_LAYOUTS}.")
        files = inner.walk()
        found |= {file: inner.name for file in files if file.is_image}
        strays += [file.path for file in files if not file.is_image] if files else [inner.path]
    listing.warn_of_strays(strays)
    if not found:
        raise ValueError(f"{folder} holds no image.")
    below = [{each.name for each in inner.folders} for inner in folder.folders]
    if len(shared := set.intersection(*below)) > 1:
        warnings.warn(
            f"The classes are the folders in {folder}, not the {listed(sorted(shared))} in each.",
            stacklevel=2,
        )
    return found


def _tiny_imagenet(root: Folder) -> dict[str, Labelled]:
    """Its `test` has no labels, so `val` is the test set. Classes are named by WordNet ID."""
    folder = Path(root.path)
    classes = sorted((folder / "wnids.txt").read_text(encoding="utf-8-sig").split())
    train: Labelled = {}
    for name in classes:
        inner = folder / "train" / name
        if not (inner.is_dir() and (files := Folder(inner).images())):
            raise ValueError(f"{inner} holds no image, although wnids.txt lists it.")
        train |= dict.fromkeys(files, name)
    # By name, since people often sort these files into folders by class.
    files_by_name = {file.name: file for file in Folder(folder / "val").images()}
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
