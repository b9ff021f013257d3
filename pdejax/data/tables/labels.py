"""Which column of a table holds the labels, and what its classes are."""

import re
import warnings
from collections.abc import Collection

import numpy as np

from pdejax._util.text import listed
from pdejax.data.encoding import place_of
from pdejax.data.lazy import spread
from pdejax.data.tables import numerals
from pdejax.data.tables.cells import MISSING, NO_NUMBER, Sheet, Texts, near_twins

_NAMES, _WEAKER_NAMES = ("label", "class", "target"), ("labels", "y")
LABEL_NAMES = (*_NAMES, *_WEAKER_NAMES)
GIVEN, NAMED, LAST = "as given", "by its name", "as the last column"

_MOST_RIVAL_CLASSES, _ROWS_SAMPLED = 30, 2000


def find_label(
    sheet: Sheet, given: str | None, dropped: Collection[int], kept: Collection[int]
) -> tuple[int, str]:
    """The label column, and why it is. A column that the user drops or keeps is not guessed."""
    names = [sheet.name(c) for c in range(len(sheet.columns))]
    if given is not None:
        return place_of(given, names, sheet.where, "--label_column names it"), GIVEN
    free = [c for c in range(len(names)) if c not in dropped and c not in kept]
    if not free:
        raise ValueError(f"--drop_columns and --keep_columns leave {sheet.where} no label column.")
    found = [c for c in free if names[c].lower() in _NAMES]
    # A y may also be a coordinate, a year or yellow.
    is_output = re.fullmatch(r"x.?\d+", names[free[-1]].lower()) or not _has_classes(
        sheet, free[-1]
    )
    weaker = _WEAKER_NAMES if is_output and "x" not in map(str.lower, names) else ["labels"]
    found = found or [c for c in free if names[c].lower() in weaker and _has_classes(sheet, c)]
    if len(found) > 1:
        raise ValueError(
            f"{sheet.where} has the columns {listed([names[c] for c in found])}; "
            "choose one with --label_column."
        )
    if found or names[free[-1]].lower() in _WEAKER_NAMES:
        return (found or free)[-1], NAMED
    return free[-1], LAST


def read_labels(sheet: Sheet, column: int, reason: str = GIVEN) -> Texts:
    """As text, with 1, +1 and 1.0 in one spelling."""
    labels = sheet.texts(column)
    for text in labels.values:
        if text.lower() in MISSING - {"na"} or (text in NO_NUMBER and _are_numbers(labels, text)):
            advice = "Fill it in, or delete the row." + _advice(sheet, column, reason)
            raise ValueError(f"{sheet.place(column, text)}: the label is missing. {advice}")
    is_numeric = all(map(numerals.is_number, labels.values))
    if is_numeric and (reason != GIVEN or len(labels.values) > _MOST_RIVAL_CLASSES):
        for text in (text for text in labels.values if (_value(text) or 0) % 1):
            raise ValueError(
                f"{sheet.place(column, text)}: the label {text} is no whole number or text, and "
                f"pdejax only classifies.{_advice(sheet, column, reason)}"
            )
    first = labels.values[labels.codes[0]]
    is_alone = labels.counts[labels.codes[0]] == 1 < len(labels) / len(labels.values)
    if sheet.names is None and not numerals.is_number(first) and is_alone and reason != GIVEN:
        raise ValueError(
            f"{sheet.place(column, first)}: {first!r} could be a header or a class of one example. "
            f"If it is a header, give --label_column={first}, and else --label_column={column + 1}."
        )
    return labels.renamed(one_spelling)


def check_labels(sheet: Sheet, column: int, reason: str, labels: Texts, kept: set[int]) -> None:
    """Refuses a column that is hardly one of classes, and a guess that is in doubt.

    `kept` has the columns that the user has spoken for, which are no rivals.
    """
    where, name, count = sheet.where, sheet.name(column), len(labels.values)
    advice = _advice(sheet, column, reason)
    if count < 2:
        raise ValueError(
            f"{where} needs at least two classes, but its labels in {name!r} are all "
            f"{listed(labels.values)}.{advice}"
        )
    whole = [int(text) for text in labels.values if text.isdecimal()]
    is_measure = reason == LAST and not kept and len(whole) == count <= max(whole) - min(whole)
    if count > max(10, len(labels) * (0.2 if is_measure else 0.9)):
        raise ValueError(
            f"{where} has {count:,} classes in {len(labels):,} examples ({listed(labels.values)}), "
            f"so {name!r} hardly holds its labels.{advice}"
        )
    if alike := near_twins(labels.values):
        warnings.warn(
            f"{where} has the labels {alike[0]!r} and {alike[1]!r}, which count as two classes. "
            "If they are one, use one spelling.",
            stacklevel=2,
        )
    if group := [sheet.name(c) for c in _one_hot_group(sheet, column) if c not in kept]:
        message = (
            f"In every row of {where}, just one of {listed([*group, name], 8)} is 1, so the others "
            f"give {name!r} away. If they are the classes, make them one column."
        )
        if reason != GIVEN:
            raise ValueError(f"{message} Otherwise give --label_column.")
        warnings.warn(f"{message} Or leave them out with --drop_columns.", stacklevel=2)
    rivals = [c for c in _rivals(sheet, column) if c not in kept] if reason == LAST else []
    if rivals and _is_likelier(sheet, rivals[0], column):
        raise ValueError(
            f"It is unclear which column of {where} holds the labels: "
            f"{sheet.name(rivals[0])!r} looks more like it than the last, {name!r}. "
            f"Give --label_column={_flag_value(sheet, rivals[0])} or {_flag_value(sheet, column)}."
        )
    if rivals:
        warnings.warn(f"{where}: the last column, {name!r}, is the label.{advice}", stacklevel=2)


def _are_numbers(labels: Texts, but: str) -> bool:
    others = [text for text in labels.values if text != but]
    return len(others) > 1 and all(map(numerals.is_number, others))


def _value(text: str) -> float | None:
    return None if text.isalpha() else numerals.parse(text.replace(",", "."), ".")


def one_spelling(text: str) -> str:
    value = _value(text) if re.fullmatch(r"[-+−]\d+|[-+−]?\d*[.,][\deE+-]*", text) else None
    return text if value is None or value % 1 else str(int(value))


def _sample(sheet: Sheet, column: int) -> np.ndarray:
    """Of numbers, or of codes."""
    cells = sheet.columns[column]
    numbers = cells.codes if isinstance(cells, Texts) else cells
    return np.asarray(numbers[spread(len(numbers), _ROWS_SAMPLED)])


def _has_classes(sheet: Sheet, column: int) -> bool:
    values = np.unique(seen := _sample(sheet, column))
    return 1 < len(values) <= min(_MOST_RIVAL_CLASSES, len(seen) / 3) and not (values % 1).any()


def _rivals(sheet: Sheet, column: int) -> list[int]:
    return [c for c in range(len(sheet.columns)) if c != column and _has_classes(sheet, c)]


def _is_likelier(sheet: Sheet, rival: int, last: int) -> bool:
    """Whether the rival stands first, and is text that alone is so or alone sorts the rows."""

    def is_text(column: int) -> bool:
        cells = sheet.columns[column]
        return isinstance(cells, Texts) and not any(map(numerals.is_number, cells.values))

    def sorts(column: int) -> bool:
        seen = _sample(sheet, column)
        return bool(len(seen) >= 20 and np.count_nonzero(np.diff(seen)) < len(np.unique(seen)))

    alone_text = [c for c in _rivals(sheet, -1) if is_text(c)] == [rival] and not is_text(last)
    has_more = len(np.unique(_sample(sheet, last))) > 2
    return (
        rival <= 1
        and is_text(rival)
        and ((sorts(rival) and not sorts(last)) or alone_text)
        and has_more
    )


def _one_hot_group(sheet: Sheet, column: int) -> list[int]:
    """The neighbours that, with this column, have exactly one 1 in every row."""

    def bits(c: int) -> np.ndarray | None:
        cells = sheet.columns[c]
        if isinstance(cells, Texts):
            cells = cells.each(lambda text: numerals.parse(text, "."), float)
        return cells if np.isin(cells[:100], (0, 1)).all() and cells.any() else None

    total, group = bits(column), list[int]()
    for c in (*range(column - 1, -1, -1), -1, *range(column + 1, len(sheet.columns))):
        if total is None or (total == 1).all():
            break
        is_beside = c >= 0 and any(abs(c - other) == 1 for other in (column, *group))
        if is_beside and (more := bits(c)) is not None and (total + more <= 1).all():
            total, group = total + more, [*group, c]
    return sorted(group) if total is not None and len(total) >= 12 and (total == 1).all() else []


def _flag_value(sheet: Sheet, column: int) -> str:
    name = sheet.names[column] if sheet.names else ""
    return name if re.fullmatch(r"[\w.-]+", name) else str(column + 1)


def _advice(sheet: Sheet, column: int, reason: str) -> str:
    rivals = _rivals(sheet, column)
    if not rivals:
        return " Name the column of classes with --label_column." * (reason != GIVEN)
    flag = f"--label_column={_flag_value(sheet, rivals[0])}"
    others = (
        f", or {listed([sheet.name(c) for c in rivals[1:]])}" if 0 < len(rivals[1:]) < 9 else ""
    )
    if reason == GIVEN:
        return f" Another column may hold the classes: try {flag}{others}."
    return f" If another column holds the classes, give {flag}{others}."
