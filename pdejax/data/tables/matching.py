"""Finds the columns that a trained model needs in another table."""

from collections.abc import Collection
from typing import Any

import numpy as np

from pdejax.data.encoding import LABEL, NUMBER, Column, Encoding, place_of
from pdejax.data.readers.reading import Reading
from pdejax.data.tables import features
from pdejax.data.tables.cells import Sheet, Texts
from pdejax.data.tables.labels import LABEL_NAMES
from pdejax.data.tables.sheet import read_sheet


def sheet_for(source: Any, reading: Reading, encoding: Encoding) -> Sheet:
    names = [column.name for column in encoding.columns] if encoding.is_named else []
    known = {name.lower() for name in (*LABEL_NAMES, *names, *_named(reading.label_column))}
    return read_sheet(source, reading, known, as_text=None)


def read_features(
    source: Any, reading: Reading, encoding: Encoding, classes: Collection[str]
) -> tuple[np.ndarray, np.ndarray]:
    """The numbers of a table's rows, and their features for a trained model."""
    sheet = sheet_for(source, reading, encoding)
    inputs = features.encoded(sheet, match(sheet, encoding, reading, classes))
    encoding.warn_if_far(sheet.where, inputs)
    return sheet.rows, inputs


def match(
    sheet: Sheet,
    encoding: Encoding,
    reading: Reading,
    classes: Collection[str] = (),
    label: int | None = None,
) -> list[tuple[int, Column]]:
    """The place of each column that the model uses: by name if both have names, else in order."""
    used, every = encoding.used, range(len(sheet.columns))
    names = [sheet.name(c) for c in every]
    if encoding.is_named and sheet.names and len({c.name.lower() for c in used}) == len(used):
        why = "the model was trained on it"
        return [(place_of(c.name, names, sheet.where, why, numbers=False), c) for c in used]

    def is_index(c: int) -> bool:
        if not sheet.names or features.kind_of(sheet, c, keep=True) != NUMBER:
            return names[c].lower() in ("id", "index")
        return features.is_identifier(sheet, c, features.as_numbers(sheet, [c])[c])

    def holds_labels(c: int) -> bool:
        cells = sheet.columns[c]
        return isinstance(cells, Texts) and set(cells.values) <= {*classes, ""}

    label_names = {name.lower() for name in (*LABEL_NAMES[:-1], *_named(reading.label_column))}
    labels = [c for c in every if names[c].lower() in label_names] if label is None else [label]
    labels = labels or list(filter(holds_labels, every))
    unlabelled = [c for c in encoding.columns if c.kind != LABEL]
    if label is None and len(every) == len(encoding.columns):
        return [(p, c) for p, c in enumerate(encoding.columns) if c.features]
    rests = [list(every)] * (label is None) + [[c for c in every if [c] != labels]]
    rests += [[c for c in rest if not is_index(c)] for rest in rests] if sheet.names else []
    for rest in rests:
        for columns in (unlabelled, used):
            if len(rest) == len(columns):
                return [(p, c) for p, c in zip(rest, columns, strict=True) if c.features]
    count = len(every) - (label is not None)
    raise ValueError(f"{sheet.where} has {count} columns, and the model takes {len(used)}.")


def _named(label_column: str | None) -> list[str]:
    return [label_column.strip()] if label_column and not label_column.isdecimal() else []
