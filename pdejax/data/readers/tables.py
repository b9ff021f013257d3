"""CSV and TSV tables of numbers, with a label column."""

import collections
import re
import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from pdejax._util import checks
from pdejax.data.dataset import Dataset
from pdejax.data.readers import numerals
from pdejax.data.readers.arrays import as_float32
from pdejax.data.readers.reading import Reading, assemble, listed
from pdejax.data.readers.sheet import MISSING, Sheet, read_sheet

_LABEL_NAMES = ("label", "class", "target")
_INDEX_NAME = re.compile(r"|id|index|unnamed: [\d.]+", re.IGNORECASE)


def read_table(path: Path, reading: Reading) -> Dataset:
    given = reading.label_column
    known = [*_LABEL_NAMES, *([given.strip().lower()] if given and not given.isdecimal() else [])]
    sheet = read_sheet(path, reading, known)
    label = _label_column(sheet, given)
    features = [c for c in range(len(sheet.columns)) if c != label and not _is_index(sheet, c)]
    if not features:
        raise ValueError(
            f"{path} has no column besides its labels. Separate cells with , or ; or a tab."
        )
    names = tuple(sheet.names[c] for c in features) if sheet.names else None
    part = _numbers(sheet, features), _labels(sheet, label)
    return assemble(
        path.name, {"train": part}, reading, feature_names=names, label_name=sheet.name(label)
    )


def read_features(
    path: Path, reading: Reading, count: int, names: Sequence[str] | None, classes: Sequence[str]
) -> tuple[list[int], np.ndarray]:
    """The rows of a table, and its `count` features for a trained model: by name, if both have."""
    sheet = read_sheet(path, reading, [*_LABEL_NAMES, *(name.lower() for name in names or ())])
    columns = range(len(sheet.columns))
    if names and sheet.names and len({name.lower() for name in names}) == count:
        features = [_column(sheet, name, "the model was trained on it") for name in names]
    else:
        features = [c for c in columns if not _is_index(sheet, c)]
        label_names = (*_LABEL_NAMES, (reading.label_column or "").lower())
        labels = [c for c in features if sheet.name(c).lower() in label_names]
        labels = labels or [c for c in features if set(sheet.columns[c]) <= {*classes, ""}]
        if len(features) == count + 1 and len(labels) == 1:
            features.remove(labels[0])
    if len(features) != count:
        raise ValueError(f"{path} has {len(features)} columns, and the model takes {count}.")
    return sheet.lines, _numbers(sheet, features)


def _column(sheet: Sheet, name: str, why: str) -> int:
    names = sheet.names or []
    exact = [c for c, text in enumerate(names) if text == name.strip()]
    found = exact or [c for c, text in enumerate(names) if text.lower() == name.strip().lower()]
    if len(found) == 1:
        return found[0]
    hint = "" if found else checks.suggestion(name, names)
    has = f"Its columns are {listed(names, 8)}." if names else "It has no header."
    raise ValueError(
        f"{sheet.path} has {len(found)} columns named {name!r}, but {why}. {has}{hint}"
    )


def _label_column(sheet: Sheet, given: str | None) -> int:
    names = sheet.names or []
    if given is not None:
        if given.isdecimal() and given not in names and 1 <= int(given) <= len(sheet.columns):
            return int(given) - 1
        return _column(sheet, given, "--label_column names it")
    found = [c for c, name in enumerate(names) if name.lower() in _LABEL_NAMES]
    if len(found) > 1:
        raise ValueError(
            f"{sheet.path} has the columns {listed([names[c] for c in found])}; "
            "choose one with --label_column."
        )
    return found[0] if found else len(sheet.columns) - 1


def _is_index(sheet: Sheet, column: int) -> bool:
    """A column that only numbers the rows would give the labels of a sorted table away."""
    cells = sheet.columns[column]
    if not sheet.names or not _INDEX_NAME.fullmatch(sheet.names[column]):
        return False
    if sheet.names[column].lower() in ("id", "index") and len(set(cells)) < len(cells):
        return False
    if not sheet.names[column] and column > 0:
        return False
    if any(value % 1 for cell in cells for mark in ".," if (value := numerals.parse(cell, mark))):
        return False
    warnings.warn(f"{sheet.path}: {sheet.name(column)!r} is left out, as an index.", stacklevel=2)
    return True


def _numbers(sheet: Sheet, features: list[int]) -> np.ndarray:
    mark, table = _decimal_mark(sheet, features), np.empty((len(sheet.lines), len(features)))
    for place, column in enumerate(features):
        values = {text: numerals.parse(text, mark) for text in dict.fromkeys(sheet.columns[column])}
        for text in (text for text, value in values.items() if value is None):
            cause = f"{text!r} is not a number. If this is the label column, give --label_column"
            if text.lower() in MISSING:
                cause = "the value is missing. Fill it in, or remove the row"
            raise ValueError(f"{sheet.place(column, text)}: {cause}.")
        table[:, place] = [values[text] for text in sheet.columns[column]]
    return as_float32(str(sheet.path), table)


def _decimal_mark(sheet: Sheet, features: list[int]) -> str:
    proofs: dict[str, str] = {}
    usual, doubt = "," if sheet.delimiter == ";" else ".", None
    for column in features:
        found, doubtful = numerals.evidence(dict.fromkeys(sheet.columns[column]))
        proofs = {
            m: f"{sheet.place(column, text)} has {text}" for m, text in found.items()
        } | proofs
        for text in [text for text in doubtful if usual not in text][:1]:
            doubt = doubt or f"{sheet.place(column, text)}: {text}"
    if len(proofs) > 1:
        raise ValueError(f"{', but '.join(proofs.values())}. Use one decimal mark throughout.")
    if not proofs and doubt:
        raise ValueError(
            f"{doubt} could be a fraction or a thousand. Save the table with commas between the "
            "cells, decimal points and no thousands separators."
        )
    return next(iter(proofs), usual)


def _labels(sheet: Sheet, column: int) -> np.ndarray:
    """As text, with whole numbers in one spelling."""
    counts = collections.Counter(sheet.columns[column])
    numeric = all(numerals.is_number(text) for text in counts)
    names: dict[str, str] = {}
    spellings: dict[str, str] = {}
    for text, _ in counts.most_common():
        value = None if text.isalpha() else numerals.parse(text.replace(",", "."), ".")
        if not text or (text.lower() in MISSING - {"-", "na"}):
            raise ValueError(f"{sheet.place(column, text)}: the label is missing.")
        if numeric and value is not None and value % 1:
            raise ValueError(
                f"{sheet.place(column, text)}: the label {text} is no whole number or text. "
                "Name the column of classes with --label_column."
            )
        names[text] = text if value is None or value % 1 or text.isdecimal() else str(int(value))
        plain = (
            (text.lstrip("0") if text.isdecimal() else text.casefold()) if len(text) > 1 else text
        )
        if spellings.setdefault(plain, text) != text:
            raise ValueError(
                f"{sheet.place(column, text)}: the label {text!r} is also written "
                f"{spellings[plain]!r}. Use one spelling for each class."
            )
    first = sheet.columns[column][0]
    if (
        sheet.names is None
        and not numerals.is_number(first)
        and counts[first] == 1 < len(sheet.lines) / len(counts)
    ):
        raise ValueError(
            f"{sheet.place(column, first)}: {first!r} could be a header or a class of one example. "
            f"If it is a header, give --label_column={first}."
        )
    return np.array([names[text] for text in sheet.columns[column]])
