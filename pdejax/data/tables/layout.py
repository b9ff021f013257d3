"""Where the data stands in a file of text: its delimiter, any title, and its header."""

import collections
import csv
import dataclasses
import warnings
from collections.abc import Collection, Sequence

from pdejax.data.tables.cells import NO_NUMBER, tidy
from pdejax.data.tables.numerals import is_number

SPACES = " "
_DELIMITERS = "\t;,|" + SPACES  # A tie goes to the earlier, since commas may be decimal marks.

Row = tuple[int, list[str]]  # Its number from 1, and its cells but for any empty ones at the end.


@dataclasses.dataclass(frozen=True)
class Layout:
    """What the first lines show.

    Attributes:
        skipped: The rows above the data.
        width: The cells in a row. `widest` also counts the empty ones after them.
        sample: The first cells of each column.
    """

    delimiter: str
    skipped: int
    names: list[str] | None
    width: int
    widest: int
    sample: list[list[str]]


def find_layout(
    where: str, lines: Sequence[str], known_names: Collection[str], known_values: Collection[str]
) -> Layout:
    """`known_names`, in lower case, mark a row as the header, and `known_values` as data."""
    cut = {delimiter: _cut(lines, delimiter) for delimiter in _DELIMITERS}
    delimiter = _delimiter({delimiter: _filled(rows) for delimiter, rows in cut.items()})
    rows = _filled(cut[delimiter])
    width = _usual_width(rows)
    start = _first_row(rows, width, known_names)
    has_header = bool(rows) and _is_header(where, rows[start:], known_names, known_values)
    above = rows[start - 1][1] if start and not has_header else []
    if len(above) > 1 and (len(above) == width - 1 or any(c.lower() in known_names for c in above)):
        raise ValueError(
            f"{where}, row {rows[start - 1][0]}, names {len(above)} columns, and the rows below "
            f"have {width}. Leave out row names, and put numbers with commas in quotes."
        )
    if start:
        warnings.warn(f"{where}: all above row {rows[start][0]} is read as a title.", stacklevel=2)
    if not (body := rows[start + has_header :]):
        raise ValueError(f"{where} has no rows of data.")
    number, first = rows[start]
    width = max(width, len(first))
    return Layout(
        delimiter,
        number - 1 + has_header,
        first + [""] * (width - len(first)) if has_header else None,
        width,
        max(width, *map(len, cut[delimiter][number - 1 :])),
        [[cells[c] for _, cells in body if c < len(cells)] for c in range(width)],
    )


def _cut(lines: Sequence[str], delimiter: str) -> list[list[str]]:
    if delimiter == SPACES:
        lines = [line.replace("\t", " ").strip() for line in lines]
    return list(csv.reader(lines, delimiter=delimiter, skipinitialspace=True))


def _filled(rows: list[list[str]]) -> list[Row]:
    found = []
    for number, row in enumerate(rows, 1):
        cells = [tidy(cell) for cell in row]
        if cells and cells[0].split(" ")[0] == "#" and not any(map(is_number, cells)):
            if cells[0] != "#":  # As NumPy writes a header.
                cells[0] = cells[0].removeprefix("# ")
            elif len(cells) > len(rows[-1]):
                del cells[0]
        while cells and not cells[-1]:
            cells.pop()
        found += [(number, cells)] if cells else []
    return found


def _delimiter(cut: dict[str, list[Row]]) -> str:
    """The one that cuts most rows alike. A row counts up to twice, if it is cut into numbers."""
    alike, scores = {}, {}
    for delimiter, rows in cut.items():
        width = max(2, _usual_width(rows))
        alike[delimiter] = [cells for _, cells in rows if len(cells) == width]
        numbers = sum(is_number(c) and c[-1] != "," for row in alike[delimiter] for c in row)
        scores[delimiter] = len(alike[delimiter]) + numbers / width
    # Spaces also stand inside cells, so they must fit far better, or else perfectly.
    texts = [" ".join(c for c in row if not is_number(c)) for row in alike[SPACES]]
    if len(texts) < max(map(len, alike.values())) or all(set(text) & set(";,|") for text in texts):
        scores[SPACES] = 0
    elif any(texts):
        scores[SPACES] *= 0.8
    return max(scores, key=scores.__getitem__)


def _usual_width(rows: list[Row]) -> int:
    counts = collections.Counter(len(cells) for _, cells in rows)
    return max(counts, key=lambda width: (counts[width], width), default=0)


def _first_row(rows: list[Row], width: int, known_names: Collection[str]) -> int:
    """The header, or else the first row of data. What is above it is a title."""
    first = None
    for index, (_, cells) in enumerate(rows):
        filled = [cell for cell in cells if cell]
        if len(cells) >= width and _words(rows[index:]) & set(known_names) and first is None:
            return index
        numbers = sum(map(is_number, filled))
        if first is None and (len(cells) >= width or 2 * numbers > len(filled)):
            first = index
        elif index < 10 and not numbers and len(cells) >= width:
            above = {cell for _, row in rows[:index] for cell in row}
            if (_words(rows[index:]) - above) & set(known_names):
                return index
        if 2 * numbers > len(filled):
            break
    return first or 0


def _words(rows: list[Row]) -> set[str]:
    """Those of the first row. What stands again further down its column is a value instead."""
    (_, cells), *below = rows
    below = [row for row in below if row[1] != cells] if len(cells) > 1 else below
    return {
        cell.lower()
        for i, cell in enumerate(cells)
        if cell.lower() not in NO_NUMBER
        and not is_number(cell)
        and all(row[i : i + 1] != [cell] for _, row in below)
    }


def _is_header(
    where: str, rows: list[Row], known_names: Collection[str], known_values: Collection[str]
) -> bool:
    """Whether the first of `rows` is one."""
    (number, cells), below = rows[0], [cells for _, cells in rows[1:]]
    filled, words = [cell.lower() for cell in cells if cell], _words(rows)
    if words & set(known_names) or set(filled) <= set(known_names):
        return True
    if any(cell in known_values and not is_number(cell) for cell in cells):
        return False
    if len(words) >= min(2, len(filled)):  # A row of data may hold a name and a rare category.
        numeric = [
            cell
            for i, cell in enumerate(cells)
            if 2 * sum(is_number(row[i]) for row in below if i < len(row)) > len(below)
        ]
        rising = [int(cell) for cell in numeric if cell.isdecimal()]  # Years, or wavelengths.
        is_scale = len(rising) == len(numeric) > 2 and rising == sorted(set(rising))
        return is_scale or 2 * len(words) > len(filled) or any(c.lower() in words for c in numeric)
    features = filled[:-1]  # Of a header that pandas numbered, with a label column of any name.
    counts = ([str(n) for n in range(first, first + max(2, len(features)))] for first in (0, 1))
    if features not in counts:
        return False
    if not all(cell.isdecimal() for row in below for cell in row[:-1]):
        message = "is read as a header that numbers the columns"
        warnings.warn(f"{where}: row {number} {message}.", stacklevel=2)
        return True
    if len(features) > 2:
        message = "is read as data, but may be a header that numbers the columns. If so, delete it"
        warnings.warn(f"{where}: row {number} {message}.", stacklevel=2)
    return False
