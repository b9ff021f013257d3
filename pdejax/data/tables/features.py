"""What each column of a table is, and how it becomes features."""

import dataclasses
import re
import warnings
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from pdejax._util.text import listed
from pdejax.data.encoding import CATEGORY, LEFT_OUT, NUMBER, YES_NO, Column
from pdejax.data.tables import numerals
from pdejax.data.tables.cells import MISSING, NO_NUMBER, Cells, Sheet, Texts, near_twins, take

IDENTIFIER, FREE_TEXT, EMPTY = "as an identifier or index", "as free text", "as empty"
DATES, DROPPED = "as dates", "by --drop_columns"

_TRUTHS = {"false": 0, "true": 1, "no": 0, "yes": 1, "n": 0, "y": 1, "f": 0, "t": 1}
_PAIRS = ({"false", "true"}, {"no", "yes"}, {"n", "y"}, {"f", "t"})
_DATE = re.compile(r"(\d{4}([-/])\d\d\2\d\d|\d\d?([-/.])\d\d?\3\d{4})([ T].*)?")
_MOST_CATEGORIES = 100
_FEWEST_ROWS = 20  # In fewer, any column may look like a counter.
_ID_WORDS = {"id", "ids", "uid", "uuid"}
_WEAK_ID_WORDS = {"index", "idx", "key", "no", "nr", "num", "number", "code", "serial", "row"}


def kind_of(sheet: Sheet, column: int, keep: bool) -> str:
    """NUMBER, YES_NO, CATEGORY, or why the column is left out."""
    cells = _without_unit(sheet.columns[column])
    if not isinstance(cells, Texts):
        return EMPTY if np.isnan(cells).all() else NUMBER
    pairs = zip(cells.values, cells.counts.tolist(), strict=True)
    counts = {text: count for text, count in pairs if text.lower() not in MISSING}
    if not counts:
        return EMPTY
    if any({text.lower() for text in counts} <= pair for pair in _PAIRS):
        return YES_NO
    numbers = [text for text in counts if numerals.is_number(text)]
    words = [t for t in counts if t.lower() not in NO_NUMBER and not numerals.is_number(t)]
    if numbers and not words and not cells.is_category:
        return NUMBER
    if keep or cells.is_category:
        return CATEGORY
    strays = sum(counts[text] for text in words)
    signs = (len(numbers) > 8) + (not all(map(str.isdecimal, numbers)))  # Of a measurement.
    if strays == 1 < len(numbers) or (numbers and strays <= (0, 0.1, 0.5)[signs] * len(cells)):
        raise ValueError(
            f"{sheet.place(column, words[0])}: {words[0]!r} is not a number, unlike most of its "
            "column. Correct it or empty the cell. --keep_columns reads the column as categories, "
            "and --drop_columns leaves it out."
        )
    if all(map(_DATE.fullmatch, counts)):
        return DATES
    if len(counts) > _FEWEST_ROWS and _ID_WORDS & set(_ends(sheet, column)):
        return IDENTIFIER
    if len(counts) > min(_MOST_CATEGORIES, max(5, len(cells) / 2)):
        is_prose = 2 * sum(" " in text for text in counts) > len(counts)
        return FREE_TEXT if is_prose or len(counts) < 0.9 * len(cells) else IDENTIFIER
    return IDENTIFIER if _is_index(sheet, column, len(counts) == len(cells)) else CATEGORY


def is_identifier(sheet: Sheet, column: int, numbers: np.ndarray) -> bool:
    """A column that only numbers the rows would give the labels of a sorted table away."""
    if np.nansum(numbers[:100] % 1) or ((numbers := numbers[~np.isnan(numbers)]) % 1).any():
        return False
    size, span = len(numbers), float(np.ptp(numbers))
    distinct = len(np.unique(numbers)) if span > _FEWEST_ROWS or size < 100 else int(span) + 1
    if _is_index(sheet, column, distinct == size):
        return True
    if size < _FEWEST_ROWS:
        return False
    words, steps, is_first = _ends(sheet, column), np.diff(numbers), column == 0
    is_unique, is_nearly_unique = distinct == size, distinct >= 0.9 * size
    counts = np.mean(steps == np.median(steps)) >= 0.9 and np.median(steps) != 0
    return bool(
        (counts and is_nearly_unique)
        or (is_unique and size**2 > 18 * span)  # Chance would have repeated nine of its values.
        or (is_unique and is_first and (steps > 0).all())
        or (_ID_WORDS & set(words) and distinct > _FEWEST_ROWS - is_unique)
        or ((is_nearly_unique or counts) and words[-1] in _WEAK_ID_WORDS)
        or (is_nearly_unique and is_first and not sheet.names and np.median(numbers) >= 1e5)
    )


def _ends(sheet: Sheet, column: int) -> tuple[str, str]:
    """The first and the last word of a column's name."""
    name = sheet.names[column] if sheet.names else ""
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name) or [""]
    return words[0].lower(), words[-1].lower()


def _is_index(sheet: Sheet, column: int, is_unique: bool) -> bool:
    """Whether pandas or R would have written the column under this name."""
    name = sheet.names[column].lower() if sheet.names else None
    if name in ("id", "index"):
        return is_unique
    return (name, column) == ("", 0) or bool(re.fullmatch(r"unnamed: [\d.]+", name or ""))


def as_numbers(sheet: Sheet, columns: Collection[int]) -> dict[int, np.ndarray]:
    """These columns as numbers, with NaN in the cells that are missing."""
    plain = [
        _without_unit(cells) if c in columns else cells for c, cells in enumerate(sheet.columns)
    ]
    sheet, found = dataclasses.replace(sheet, columns=plain), {}
    mark = _decimal_mark(sheet, columns)
    for column in columns:
        cells = sheet.columns[column]
        if isinstance(cells, Texts):
            for text in cells.values:
                if text.lower() not in NO_NUMBER and numerals.parse(text, mark) is None:
                    raise ValueError(f"{sheet.place(column, text)}: {text!r} is not a number.")
            cells = cells.each(lambda text: numerals.parse(text, mark), float)
        if (too_large := abs(cells) > np.finfo(np.float32).max).any():
            raise ValueError(
                f"{sheet.where}, row {sheet.rows[too_large.argmax()]}, {sheet.name(column)!r}: "
                f"{cells[too_large][0]:g} is not a number that float32 can hold."
            )
        found[column] = cells
    return found


def unit_of(cells: Cells) -> str:
    """The unit that all the numbers of a column end in, as "39.1 mm" does, if there is one."""
    texts = cells.values if isinstance(cells, Texts) else []
    parts = [text.rpartition(" ") for text in texts if text.lower() not in NO_NUMBER]
    units = {unit for _, _, unit in parts}
    if len(units) != 1 or numerals.is_number(unit := units.pop()):
        return ""
    return unit if all(numerals.is_number(number) for number, _, _ in parts) else ""


def _without_unit(cells: Cells) -> Cells:
    if isinstance(cells, Texts) and (unit := unit_of(cells)):
        return cells.renamed(lambda text: text.removesuffix(f" {unit}"))
    return cells


def _decimal_mark(sheet: Sheet, columns: Collection[int]) -> str:
    proofs: dict[str, str] = {}
    doubt = None
    for column in (c for c in columns if isinstance(sheet.columns[c], Texts)):
        for text in sheet.texts(column).values:
            marks = numerals.marks(text) if "." in text or "," in text else ""
            if len(marks) == 1 and marks not in proofs:
                proofs[marks] = f"{sheet.place(column, text)} has {text}"
            elif len(marks) == 2 and sheet.mark not in text and doubt is None:
                doubt = f"{sheet.place(column, text)}: {text}"
    for column in columns if proofs or doubt else ():
        cells = sheet.columns[column]
        if not isinstance(cells, Texts) and np.nansum(cells % 1):
            proofs.setdefault(sheet.mark, f"{sheet.name(column)!r} has the mark {sheet.mark!r}")
    if len(proofs) > 1:
        raise ValueError(f"{', but '.join(proofs.values())}. Use one decimal mark throughout.")
    if not proofs and doubt:
        raise ValueError(
            f"{doubt} could be a fraction or a thousand. Save the table with commas between the "
            "cells, decimal points and no thousands separators."
        )
    return next(iter(proofs), sheet.mark)


def fitted(name: str, kind: str, cells: Cells, rows: np.ndarray) -> Column:
    """The column, with what these rows say of its values."""
    cells = take(cells, rows)
    if not isinstance(cells, Texts):
        present = cells[~np.isnan(cells)]
        return Column.of_numbers(name, present) if len(present) else left_out(name, EMPTY)
    pairs = sorted(zip(cells.values, cells.counts.tolist(), strict=True))
    counts = {text: count for text, count in pairs if text.lower() not in MISSING}
    if not counts:
        return left_out(name, EMPTY)
    if kind == CATEGORY and (alike := near_twins(list(counts))):
        warnings.warn(
            f"{name!r} has the values {alike[0]!r} and {alike[1]!r}, which count as two. "
            "If they are one, use one spelling.",
            stacklevel=2,
        )
    usual = max(counts, key=counts.__getitem__)
    return Column(name, kind, tuple(counts) if kind == CATEGORY else (), usual)


def left_out(name: str, reason: str) -> Column:
    return Column(name, LEFT_OUT, reason=reason)


def encoded(
    sheet: Sheet,
    columns: Sequence[tuple[int, Column]],
    numbers: Mapping[int, np.ndarray] | None = None,
) -> np.ndarray:
    """The features of every row, for these places in the sheet. `numbers` are converted already."""
    if numbers is None:
        numbers = as_numbers(sheet, [p for p, c in columns if c.kind not in (CATEGORY, YES_NO)])
    features = np.zeros((len(sheet.rows), sum(len(c.features) for _, c in columns)), np.float32)
    start, missing, unseen = 0, {}, {}
    for place, column in columns:
        if column.kind in (CATEGORY, YES_NO):
            texts = sheet.texts(place)
            gaps = texts.each(lambda text: text.lower() in MISSING, bool)
            codes = _codes(texts, column)
            if (codes < 0).any():
                unseen[column.name] = sorted(
                    {texts.values[c] for c in np.unique(texts.codes[codes < 0])}
                )
            if column.kind == YES_NO:
                features[:, start] = np.where(codes < 0, _TRUTHS[str(column.fill).lower()], codes)
            else:
                features[codes >= 0, start + codes[codes >= 0]] = 1
        else:
            if (unit := unit_of(sheet.columns[place])) not in ("", column.unit) and column.unit:
                raise ValueError(
                    f"{sheet.where} has {column.name!r} in {unit}, and the training table had it "
                    f"in {column.unit}. Convert it."
                )
            features[:, start] = numbers[place]
            if (gaps := np.isnan(numbers[place])).any():
                if column.fill is None:
                    raise ValueError(
                        f"{sheet.where}, row {sheet.rows[gaps.argmax()]}, {column.name!r}: the "
                        "value is missing. Fill it in, or remove the row."
                    )
                features[gaps, start] = column.fill
        missing[column.name] = int(gaps.sum())
        start += len(column.features)
    _warn_of_gaps(sheet.where, {name: count for name, count in missing.items() if count})
    warn_of_unseen(sheet.where, unseen)
    return features


def _codes(texts: Texts, column: Column) -> np.ndarray:
    """Each row's place among the column's values, or -1 for one that training did not have."""
    places = {value: place for place, value in enumerate(column.values)}

    def code(text: str) -> int:
        text = str(column.fill) if text.lower() in MISSING else text
        if column.kind == YES_NO:
            return (_TRUTHS | {"0": 0, "1": 1}).get(text.lower(), -1)
        return places.get(text, -1)

    return texts.each(code, np.int32)


def _warn_of_gaps(where: str, missing: Mapping[str, int]) -> None:
    if missing:
        most = sorted(missing, key=lambda name: -missing[name])
        shown = ", ".join(f"{missing[name]:,} in {name!r}" for name in most[:5])
        warnings.warn(
            f"{where} has {sum(missing.values()):,} missing cell(s): {shown}"
            + (f", and some in {len(most) - 5:,} more columns" if most[5:] else "")
            + ". Each is filled with the training part's median or commonest value.",
            stacklevel=2,
        )


def warn_of_unseen(where: str, unseen: Mapping[str, Sequence[str]]) -> None:
    if unseen:
        shown = "; ".join(f"{listed(values)} in {name!r}" for name, values in [*unseen.items()][:5])
        warnings.warn(
            f"{where} has values that are unseen in the training part: {shown}. Each counts as "
            "none of the known categories.",
            stacklevel=2,
        )
