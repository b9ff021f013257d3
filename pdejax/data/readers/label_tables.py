"""A folder of images with tables of their labels beside them, as Kaggle has them."""

import collections
import os
import warnings
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

import numpy as np

from pdejax._util.text import listed
from pdejax.data.readers.images import Labelled
from pdejax.data.readers.listing import File, Folder
from pdejax.data.readers.reading import Reading, part_in, parts_to_read
from pdejax.data.tables.cells import MISSING
from pdejax.data.tables.sheet import Expected, is_table, read_sheet

_LABEL_NAMES = ("label", "labels", "class", "target", "category")
_CELLS_SAMPLED = 200

# The files that a cell may mean, by the ends of their paths, with and without the suffix.
Index = dict[str, list[File]]


def tables_in(folder: Folder) -> list[str]:
    """A sample submission has the form of a table of labels, and made-up labels."""
    names = {file.path: file.name.lower() for file in folder.files}
    return [p for p, n in names.items() if is_table(n) and "submission" not in n]


def read_labels(folder: Folder, tables: Sequence[str], reading: Reading) -> dict[str, Labelled]:
    """The labelled files of each part; none if no table names the images."""
    images, found, sources = folder.images(), dict[str, Labelled](), dict[str, str]()
    index = _index(folder, images)
    for path in [path for path in tables if not path.lower().endswith(".txt")] or tables:
        part = part_in(Path(path).stem) or "train"
        labelled = _read_table(Path(path), part, folder, index, reading)
        if labelled:
            if sources.setdefault(part, path) != path:
                raise ValueError(f"{sources[part]} and {path} both label a {part} part; keep one.")
            found[part] = labelled
    if not found:
        return {}
    parts = {name: found[name] for name in parts_to_read(folder, list(found))}
    uses = collections.Counter(file for part in parts.values() for file in part)
    if twice := [file.path for file, count in uses.items() if count > 1]:
        raise ValueError(f"{listed(twice)} would be in both the training and the test part.")
    if unused := [file.path for file in images if file not in uses]:
        warnings.warn(f"Left out, as no table gives their labels: {listed(unused)}.", stacklevel=2)
    return parts


def _index(folder: Folder, images: Sequence[File]) -> Index:
    index = collections.defaultdict(list)
    for file in images:
        steps = file.path.removeprefix(folder.path).strip(os.sep).split(os.sep)
        for end in ("/".join(steps[start:]) for start in range(len(steps))):
            index[end].append(file)
            index[end.rpartition(".")[0]].append(file)
    return index


def _matches(cell: str, index: Index) -> list[File]:
    """A path may begin with folders that lay above the data where the table was written."""
    steps = PurePosixPath(cell.replace("\\", "/")).parts
    ends = ("/".join(steps[start:]) for start in range(len(steps)))
    return next((index[end] for end in ends if end in index), [])


def _read_table(path: Path, part: str, folder: Folder, index: Index, reading: Reading) -> Labelled:
    table = read_sheet(
        path, reading, Expected([*_LABEL_NAMES, (reading.label_column or "").lower()])
    )
    texts = [table.texts(c).each(str, object).tolist() for c in range(len(table.columns))]
    cells = [column[:_CELLS_SAMPLED] for column in texts]
    # Files may be named by numbers, and so may classes, but classes repeat.
    hits = [sum(bool(_matches(cell, index)) for cell in set(column)) for column in cells]
    key = max(range(len(hits)), key=lambda c: (hits[c], not "".join(cells[c]).isdecimal()))
    if 2 * hits[key] <= len(set(cells[key])):
        return {}
    rows = list(zip(table.rows.tolist(), zip(*texts, strict=True), strict=True))
    names = table.names and list(table.names)
    if names and _matches(names[key], index):  # A first row of text is not always a header.
        rows, names = [(rows[0][0] - 1, tuple(names)), *rows], None
    columns = [[row[column] for _, row in rows] for column in range(len(cells))]
    labels = _labels(path, part, names, columns, key, reading)

    found: Labelled = {}
    for (line, row), label in zip(rows, labels, strict=False):
        files = _matches(row[key], index)
        if len(files) > 1:  # Such as train/1.png and test/1.png.
            files = [f for f in files if part_in(f.path.removeprefix(folder.path)) == part] or files
        if len(files) != 1:
            cause = f"could be {listed([f.path for f in files])}" if files else "is no image there"
            raise ValueError(f"{path}, row {line}: {row[key]!r} {cause}.")
        if label.lower() in MISSING | {"-"}:
            raise ValueError(f"{path}, row {line}: {row[key]!r} has no label.")
        if found.setdefault(files[0], label) != label:
            raise ValueError(
                f"{path}, row {line}: {row[key]!r} is both {found[files[0]]!r} and {label!r}."
            )
    return found


def _labels(
    path: Path,
    part: str,
    header: list[str] | None,
    columns: list[list[str]],
    key: int,
    reading: Reading,
) -> list[str]:
    """Each row's label; none for a test table without labels."""
    names = header or [f"column {number + 1}" for number in range(len(columns))]
    others = [c for c in range(len(columns)) if c != key and names[c] and any(columns[c])]
    if (wanted := reading.label_column) is not None:
        chosen = [c for c in others if wanted.lower() in (names[c].lower(), str(c + 1))]
    else:
        chosen = [c for c in others if names[c].lower() in _LABEL_NAMES] or others
    if len(chosen) == 1:
        return columns[chosen[0]]
    marks = np.array([columns[c] for c in chosen], str)
    is_one = np.isin(marks, ("1", "1.0"))
    if chosen and (is_one | np.isin(marks, ("0", "0.0"))).all() and (is_one.sum(0) == 1).all():
        return [names[chosen[row]] for row in is_one.argmax(0)]
    if part != "train" and not (chosen and wanted):
        return []
    raise ValueError(
        f"{path} names the images in {names[key]!r}, and "
        + (f"has no column {wanted!r}" if wanted else "it is unclear which column has the labels")
        + f". Give --label_column one of {listed([names[c] for c in others], 10)}."
    )
