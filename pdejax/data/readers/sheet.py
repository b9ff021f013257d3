"""The cells of a CSV or TSV file, with its delimiter and its header found."""

import collections
import csv
import dataclasses
import io
import itertools
import warnings
from collections.abc import Collection, Iterator
from pathlib import Path

from pdejax.data.readers.numerals import is_number
from pdejax.data.readers.reading import Reading

SUFFIXES = (".csv", ".tsv", ".tab", ".txt")
MISSING = {"", "?", "-", "na", "n/a", "nan", "null", "#n/a"}

_ENCODINGS = ["utf_8", "utf_16", "cp1252"]  # The first that fits is taken.
_DELIMITERS = "\t;,|"
_ROWS_SAMPLED = 200
_MEMORY_PER_BYTE = 16  # Cells are Python strings while the table is read.

Row = tuple[int, list[str]]  # Its line in the file, and its cells.


@dataclasses.dataclass(frozen=True)
class Sheet:
    """`columns[c][r]` is a cell, and `lines[r]` its line. Without a header, `names` is None."""

    path: Path
    delimiter: str
    names: list[str] | None
    columns: list[tuple[str, ...]]
    lines: list[int]

    def name(self, column: int) -> str:
        return (self.names and self.names[column]) or f"column {column + 1}"

    def place(self, column: int, text: str) -> str:
        """Where `text` first stands in a column."""
        line = self.lines[self.columns[column].index(text)]
        return f"{self.path}, row {line}, {self.name(column)!r}"


def read_sheet(path: Path, reading: Reading, known_names: Collection[str]) -> Sheet:
    """`known_names`, in lower case, mark a row as the header."""
    import charset_normalizer  # Training on images does without it.

    reading.check_size(path, _MEMORY_PER_BYTE * path.stat().st_size)
    fitting = charset_normalizer.from_path(path, cp_isolation=_ENCODINGS, threshold=1.0)
    text = str(min(fitting, key=lambda fit: _ENCODINGS.index(fit.encoding), default="\0"))
    if "\0" in text:
        raise ValueError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252. Save it as CSV.")
    delimiter = max(_DELIMITERS, key=lambda delimiter: _regularity(path, text, delimiter))
    rows = list(_rows(path, text, delimiter, strict=True))
    width = _usual_width(rows)
    start = _first_row(rows, width, known_names)
    has_header = bool(rows) and _is_header(path, rows[start:], known_names)
    above = rows[start - 1][1] if start and not has_header else []
    if len(above) > 1 and (len(above) == width - 1 or any(c.lower() in known_names for c in above)):
        raise ValueError(
            f"{path}, row {rows[start - 1][0]}, names {len(above)} columns, and the rows below "
            f"have {width}. Leave out row names, and put numbers with commas in quotes."
        )
    if start:
        warnings.warn(f"{path}: all above row {rows[start][0]} is read as a title.", stacklevel=2)
    body = rows[start + has_header :]
    if not body:
        raise ValueError(f"{path} has no rows of data.")
    width = max(width, len(rows[start][1]))
    for line, cells in body:
        if len(cells) > width or (len(cells) == 1 < width and not is_number(cells[0])):
            raise ValueError(
                f"{path}, row {line}, has {len(cells)} cell(s) where the table has {width}: "
                f"{delimiter.join(cells)[:60]!r}."
            )
    names = None
    if has_header:
        names = rows[start][1] + [""] * (width - len(rows[start][1]))
    columns = list(zip(*(cells + [""] * (width - len(cells)) for _, cells in body), strict=True))
    kept = [c for c in range(width) if any(columns[c]) or (names and names[c])]
    lines = [line for line, _ in body]
    return Sheet(
        path, delimiter, names and [names[c] for c in kept], [columns[c] for c in kept], lines
    )


def _rows(path: Path, text: str, delimiter: str, strict: bool) -> Iterator[Row]:
    """The rows that are not empty, without their trailing empty cells."""
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    line = 1
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            if cells and cells[0].startswith("# ") and not any(map(is_number, cells)):
                cells[0] = cells[0].removeprefix("# ")  # As NumPy writes a header.
            while cells and not cells[-1]:
                cells.pop()
            if strict and any(
                "\n" in c and c.count(delimiter) >= max(1, len(row) - 1) for c in row
            ):
                raise csv.Error("a quotation mark is not closed")
            if cells:
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        if strict:
            raise ValueError(f"{path}, row {line}: {error}.") from error


def _regularity(path: Path, text: str, delimiter: str) -> int:
    """A score for the first rows that a delimiter cuts alike, doubled for those with a number.

    A tie goes to the earlier delimiter, since commas may be decimal marks.
    """
    rows = list(itertools.islice(_rows(path, text, delimiter, strict=False), _ROWS_SAMPLED))
    width = _usual_width(rows)
    return sum(1 + any(map(is_number, cells)) for _, cells in rows if len(cells) == width > 1)


def _usual_width(rows: list[Row]) -> int:
    counts = collections.Counter(len(cells) for _, cells in rows)
    return max(counts, key=lambda width: (counts[width], width), default=0)


def _first_row(rows: list[Row], width: int, known_names: Collection[str]) -> int:
    """The header, or else the first row of data. What is above it is a title."""
    first = None
    for index, (_, cells) in enumerate(rows[:_ROWS_SAMPLED]):
        filled = [cell for cell in cells if cell]
        if len(cells) >= width and any(cell.lower() in known_names for cell in filled):
            return index
        numbers = sum(map(is_number, filled))
        if first is None and (len(cells) >= width or 2 * numbers > len(filled)):
            first = index
        if 2 * numbers > len(filled):
            break
    return first or 0


def _is_header(path: Path, rows: list[Row], known_names: Collection[str]) -> bool:
    """Whether the first of `rows` is one."""
    (line, cells), below = rows[0], [cells for _, cells in rows[1:_ROWS_SAMPLED]]
    filled = [cell.lower() for cell in cells if cell]
    # What stands again further down its column is a value, such as the label "target".
    unique = [c.lower() for i, c in enumerate(cells) if all(row[i : i + 1] != [c] for row in below)]
    words = {cell for cell in unique if cell not in MISSING and not is_number(cell)}
    if (
        len(words) >= min(2, len(filled))
        or words & set(known_names)
        or set(filled) <= set(known_names)
    ):
        return True
    features = filled[:-1]  # Of a header that pandas numbered, with a label column of any name.
    counts = ([str(n) for n in range(first, first + max(2, len(features)))] for first in (0, 1))
    if features not in counts or all(cell.isdecimal() for row in below for cell in row[:-1]):
        return False
    warnings.warn(f"{path}: row {line} is read as a header that numbers the columns.", stacklevel=2)
    return True
