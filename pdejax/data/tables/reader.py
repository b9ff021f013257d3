"""From one table, or a folder with a training and a test table, to a data set."""

import contextlib
import dataclasses
import math
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from pdejax._util.text import listed
from pdejax.data.dataset import Dataset
from pdejax.data.encoding import CATEGORY, LABEL, NUMBER, YES_NO, Column, Encoding, place_of
from pdejax.data.readers import arrays
from pdejax.data.readers.reading import (
    Part,
    Reading,
    assemble,
    class_order,
    part_in,
    parts_to_read,
    split_rows,
)
from pdejax.data.tables import features, labels, leaks, matching
from pdejax.data.tables.cells import Sheet, Texts, is_frame
from pdejax.data.tables.sheet import Expected, is_table, read_sheet

_PER_FEATURE = 12  # Bytes for each row: the whole, and then its parts.
_SUFFIX_PARTS = {".trn": "train", ".tst": "test", ".data": "train"}


def read_table(source: Any, reading: Reading, known: Encoding | None = None) -> Dataset:
    """Reads a path or a DataFrame; as a trained model takes it, if its encoding is `known`."""
    name = "the DataFrame" if is_frame(source) else Path(source).name
    return _read(name, {"train": source}, reading, known)


def read_folder(folder: Path, reading: Reading, known: Encoding | None = None) -> Dataset | None:
    """A folder's tables, if their names say which part each is. Kaggle's has no test labels."""
    paths = [p for p in sorted(folder.iterdir()) if is_table(p) and p.name[0] not in ".~"]
    parts: dict[str, list[Path]] = {}
    for path in (path for path in paths if "submission" not in path.name.lower()):
        if part := part_in(path.name) or _SUFFIX_PARTS.get(path.suffix.lower()):
            parts.setdefault(part, []).append(path)
    if any(len(found) > 1 for found in parts.values()) or (paths and not parts):
        names = listed([path.name for path in paths], 6)
        raise ValueError(
            f"{folder} has the tables {names}. Give one of them, or a folder with one table named "
            "train and one named test."
        )
    if not parts:
        return None
    chosen = {part: parts[part][0] for part in parts_to_read(folder, list(parts))}
    return _read(folder.name, chosen, reading, known)


def _read(
    name: str, sources: Mapping[str, Any], reading: Reading, known: Encoding | None
) -> Dataset:
    parts, fields = _parts(list(sources.values()), reading, known)
    if reading.image_size is not None:
        del fields["encoding"]
        return assemble(name, _as_images(name, parts), reading, **fields)
    encoding = fields["encoding"]
    dataset = assemble(name, parts, reading, feature_names=encoding.feature_names, **fields)
    for doubt in leaks.doubts(dataset.train, encoding) if known is None else ():
        warnings.warn(f"{name} {doubt}.", stacklevel=2)
    return dataset


def _parts(
    sources: list[Any], reading: Reading, known: Encoding | None
) -> tuple[dict[str, Part], dict[str, Any]]:
    """The training and the test part, and the fields of their `Dataset`."""
    sheet, label, reason, found = _labelled(sources[0], reading, known)
    has_test = len(sources) > 1 and _has_labels(sources[1], sheet, label, reading)
    classes, (numbers,) = _numbered([found])
    rows, test_rows = (np.arange(len(found)), None) if has_test else split_rows(numbers, reading)
    if known is None:
        encoding, inputs = _fit(sheet, label, reason, rows, reading)
    else:
        encoding, inputs = known, _encode(sheet, label, reading, known)
    fields = {"label_name": sheet.name(label), "test_rows": test_rows, "encoding": encoding}
    if test_rows is None:
        sheet, label, _, test_labels = _labelled(sources[1], reading, encoding)
        if {text.removesuffix(".") for text in test_labels.values} <= set(found.values):
            test_labels = test_labels.renamed(lambda text: text.removesuffix("."))  # As in Adult.
        classes, (numbers, test_numbers) = _numbered([found, test_labels])
        _check_shared(sheet.where, classes, numbers, test_numbers)
        train, test = (inputs, numbers), (_encode(sheet, label, reading, encoding), test_numbers)
    else:
        del sheet
        train, test = ((inputs[each], numbers[each]) for each in (rows, test_rows))
    return {"train": train, "test": test}, fields | {"class_names": classes}


def _labelled(
    source: Any, reading: Reading, known: Encoding | None
) -> tuple[Sheet, int, str, Texts]:
    """A table's cells, its label column, the reason for that choice, and its labels."""
    if known is not None:
        sheet = matching.sheet_for(source, reading, known)
        label = _known_label(sheet, reading, known)
        return sheet, label, labels.GIVEN, labels.read_labels(sheet, label)
    sheet = read_sheet(source, reading, _expected(reading))
    dropped, kept = _chosen(sheet, reading)
    label, reason = labels.find_label(sheet, reading.label_column, dropped, kept)
    found = labels.read_labels(sheet, label, reason)
    labels.check_labels(sheet, label, reason, found, dropped | kept)
    return sheet, label, reason, found


def _expected(reading: Reading) -> Expected:
    given = (reading.label_column or "").strip().lower()
    names = {*labels.LABEL_NAMES, *([given] if given and not given.isdecimal() else [])}
    return Expected(names - {"y"}, spelled=[int(given) - 1 if given.isdecimal() else -1])


def _chosen(sheet: Sheet, reading: Reading) -> tuple[set[int], set[int]]:
    """The places of the columns that the user drops, and of those that the user keeps."""
    names = [sheet.name(c) for c in range(len(sheet.columns))]

    def places(flag: str) -> set[int]:
        found = set()
        for name in getattr(reading, flag):
            same = {c for c, text in enumerate(names) if text == name}
            found |= same or {place_of(name, names, sheet.where, f"--{flag} names it")}
        return found

    dropped, kept = places("drop_columns"), places("keep_columns")
    if both := [names[c] for c in dropped & kept]:
        raise ValueError(f"--drop_columns and --keep_columns both name {listed(both)}.")
    return dropped, kept


def _known_label(sheet: Sheet, reading: Reading, known: Encoding) -> int:
    """The label column of a further table: as the first table named or placed it, if it can be."""
    place, name = next(
        ((p, c.name) for p, c in enumerate(known.columns) if c.kind == LABEL), (0, None)
    )
    given = reading.label_column
    if known.is_named and sheet.names:
        if name in sheet.names and given in (None, str(place + 1)):
            return sheet.names.index(name)
        inputs = {column.name for column in known.columns if column.kind != LABEL}
        taken = [c for c, text in enumerate(sheet.names) if text in inputs]
        if name and len(taken) == len(sheet.names):
            raise ValueError(
                f"{sheet.where} has no label column {name!r}; `pdejax predict` needs none."
            )
        return labels.find_label(sheet, given, (), taken)[0]
    is_alike = len(sheet.columns) == len(known.columns) and not (given or "").isdecimal()
    if name and is_alike and not sheet.names:
        return place
    return labels.find_label(sheet, given, (), ())[0]


def _has_labels(source: Any, train: Sheet, label: int, reading: Reading) -> bool:
    names = {name.lower() for name in train.names or ()}
    with warnings.catch_warnings(action="ignore"):  # It is read again, if it is used.
        test = read_sheet(source, reading, Expected(names, spelled=()))
    if train.names and test.names:
        place = None
        with contextlib.suppress(ValueError):
            place = place_of(train.name(label), test.names, "", "", numbers=False)
        found = place is not None and any(test.texts(place).values)
    else:
        found = len(test.columns) != len(train.columns) - 1
    if not found:
        message = f"has no labels, so a fifth of {train.where} is the test set"
        warnings.warn(f"{test.where} {message}. `pdejax predict` can label it.", stacklevel=2)
    return found


def _numbered(parts: list[Texts]) -> tuple[tuple[str, ...], list[np.ndarray]]:
    classes = class_order({value for part in parts for value in part.values})
    places = {name: place for place, name in enumerate(classes)}
    return classes, [part.each(places.__getitem__, np.int32) for part in parts]


def _check_shared(
    where: str, classes: tuple[str, ...], train: np.ndarray, test: np.ndarray
) -> None:
    if not np.isin(test, train).any():
        ours, theirs = ([classes[c] for c in np.unique(part)] for part in (train, test))
        raise ValueError(
            f"{where} has the labels {listed(theirs)}, and the training table {listed(ours)}. "
            "Spell them alike."
        )


def _fit(
    sheet: Sheet, label: int, why: str, rows: np.ndarray, reading: Reading
) -> tuple[Encoding, np.ndarray]:
    """The encoding that these rows call for, and the features of all rows."""
    dropped, kept = _chosen(sheet, reading)
    if label in dropped:
        raise ValueError(f"--drop_columns names {sheet.name(label)!r}, the label of {sheet.where}.")
    kinds = {
        c: features.DROPPED if c in dropped else features.kind_of(sheet, c, c in kept)
        for c in range(len(sheet.columns))
        if c != label
    }
    numbers = features.as_numbers(sheet, [c for c, kind in kinds.items() if kind == NUMBER])
    for c in numbers.keys() - kept:
        if features.is_identifier(sheet, c, numbers[c]):
            kinds[c] = features.IDENTIFIER
    columns = {label: Column(sheet.name(label), LABEL, reason=why)} | {
        c: features.fitted(sheet.name(c), kind, numbers.get(c, sheet.columns[c]), rows)
        if kind in (NUMBER, YES_NO, CATEGORY)
        else features.left_out(sheet.name(c), kind)
        for c, kind in kinds.items()
    }
    for c in numbers:
        columns[c] = dataclasses.replace(columns[c], unit=features.unit_of(sheet.columns[c]))
    encoding = Encoding(tuple(columns[c] for c in sorted(columns)), sheet.names is not None)
    for reason in (features.IDENTIFIER, features.FREE_TEXT, features.DATES, features.EMPTY):
        if names := [column.name for column in encoding.columns if column.reason == reason]:
            advice = "" if reason == features.EMPTY else " --keep_columns keeps a column."
            message = f"{listed(names, 8)} {'are' if names[1:] else 'is'} left out, {reason}"
            warnings.warn(f"{sheet.where}: {message}.{advice}", stacklevel=2)
    if not encoding.used:
        advice = f"\n{encoding}" if kinds else " Separate cells with , or ; or a tab."
        raise ValueError(f"{sheet.where} has no column to use besides its labels.{advice}")
    reading.check_size(sheet.where, _PER_FEATURE * len(sheet.rows) * len(encoding.by_feature))
    used = [(c, column) for c, column in enumerate(encoding.columns) if column.features]
    return encoding, features.encoded(sheet, used, numbers)


def _encode(sheet: Sheet, label: int, reading: Reading, encoding: Encoding) -> np.ndarray:
    return features.encoded(sheet, matching.match(sheet, encoding, reading, label=label))


def _as_images(where: str, parts: dict[str, Any]) -> dict[str, Any]:
    """Rows of pixels, as in the CSV files of MNIST."""
    count = parts["train"][0].shape[1]
    if (side := math.isqrt(count)) ** 2 != count or side < 4:
        raise ValueError(
            f"--image_size is for images, and the {count:,} features of {where} are not the pixels "
            "of a square grey one. Drop that flag, or drop other columns with --drop_columns."
        )
    shaped = {
        f"the {n} part of {where}": x.reshape(-1, side, side, 1) for n, (x, _) in parts.items()
    }
    images = arrays.as_inputs(shaped)
    return {n: (x, y) for (n, (_, y)), x in zip(parts.items(), images, strict=True)}
