"""Finds the columns that a trained model needs in another table."""

from collections.abc import Collection
from typing import Any

import numpy as np

from pdejax.data.encoding import LABEL, NUMBER, YES_NO, Column, Encoding, place_of
from pdejax.data.readers.reading import Reading
from pdejax.data.tables import features
from pdejax.data.tables.cells import Sheet, Texts
from pdejax.data.tables.labels import LABEL_NAMES, one_spelling
from pdejax.data.tables.sheet import Expected, read_sheet


def sheet_for(source: Any, reading: Reading, encoding: Encoding) -> Sheet:
    names = [column.name for column in encoding.columns] if encoding.is_named else []
    known = {name.lower() for name in (*LABEL_NAMES, *names, *_named(reading.label_column))}
    values = {value for column in encoding.columns for value in column.values}
    values |= {"yes", "no", "Yes", "No"} if YES_NO in (c.kind for c in encoding.columns) else set()
    return read_sheet(source, reading, Expected(known, values))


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
        return [
            (place_of(c.name, names if c.name else sheet.names, sheet.where, why, False), c)
            for c in used
        ]

    def is_index(c: int) -> bool:
        if not sheet.names or features.kind_of(sheet, c, keep=True) != NUMBER:
            return names[c].lower() in ("id", "index")
        return features.is_identifier(sheet, c, features.as_numbers(sheet, [c])[c])

    def holds_labels(c: int) -> bool:
        cells = sheet.columns[c]
        texts = cells.values if isinstance(cells, Texts) else sheet.texts(c).values
        return set(map(one_spelling, texts)) <= {*classes, "", "?"}

    label_names = {name.lower() for name in (*LABEL_NAMES[:-1], *_named(reading.label_column))}
    labels = [c for c in every if names[c].lower() in label_names] if label is None else [label]
    labels = labels or list(filter(holds_labels, every))
    unlabelled = [c for c in encoding.columns if c.kind != LABEL]
    stored = [p for p, c in enumerate(encoding.columns) if c.kind == LABEL and p in labels]
    labels = stored or labels  # A feature may have the values of the classes too.
    rests = [list(every)] * (label is None) + [[c for c in every if [c] != labels]]
    rests += [[c for c in rest if not is_index(c)] for rest in rests] if sheet.names else []
    for rest in rests:
        for columns in (unlabelled, used):
            if len(rest) == len(columns):
                return [(p, c) for p, c in zip(rest, columns, strict=True) if c.features]
    raise ValueError(
        f"{sheet.where} has {len(every) - (label is not None)} columns, and the model takes "
        f"{len(used)}. Give it the columns of the training table, in their order."
    )


def _named(label_column: str | None) -> list[str]:
    return [label_column.strip()] if label_column and not label_column.isdecimal() else []
