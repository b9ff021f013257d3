"""From a file or a DataFrame to its cells, by pandas."""

import bz2
import contextlib
import csv
import dataclasses
import functools
import gzip
import io
import itertools
import lzma
import re
import warnings
import zipfile
import zlib
from collections.abc import Callable, Collection
from pathlib import Path
from typing import IO, Any

import numpy as np

from pdejax._util.text import listed
from pdejax.data.readers.reading import Reading
from pdejax.data.tables import numerals
from pdejax.data.tables.cells import Sheet, Texts, cells_of, is_empty, is_frame, take, tidy
from pdejax.data.tables.layout import SPACES, Layout, find_layout

_TEXT = (".csv", ".tsv", ".tab", ".psv", ".txt", ".data", ".dat", ".train", ".test", ".trn", ".tst")
_PARQUET, _EXCEL = (".parquet", ".pq"), (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_PACKED = (".gz", ".bz2", ".xz", ".zip")
SUFFIXES = (*_TEXT, *(a + b for a in _TEXT for b in _PACKED), *_PARQUET, *_EXCEL)

_ENCODINGS = ("utf-8", "cp1252")  # Of a file without a byte-order mark.
_EMPTY = ["", "?", "NA", "N/A", "NaN", "nan"]  # The usual ones, so that numbers stay numbers.
_SUMS = ("total", "totals", "grand total", "sum", "average", "mean")
_LINES_SAMPLED, _BYTES_SAMPLED, _FEWEST_SAMPLED = 200, 2**18, 8
# The peak memory of reading, in bytes. benchmarks/tables.py measures it.
_PER_BYTE, _PER_CELL, _PER_ROW, _PER_COLUMN = 3, 32, 120, 25_000


def is_table(path: Any) -> bool:
    return is_frame(path) or str(path).lower().endswith(SUFFIXES)


@dataclasses.dataclass(frozen=True)
class Expected:
    """What is known of a table before it is read.

    Attributes:
        names: Of columns, in lower case. They mark a row as the header.
        values: Of categories. They mark a row as data.
        spelled: The places of further columns in which the spelling of whole numbers matters, as
            it does in those of `names`. None stands for all columns.
    """

    names: Collection[str]
    values: Collection[str] = ()
    spelled: Collection[int] | None = None


def read_sheet(source: Any, reading: Reading, expected: Expected) -> Sheet:
    """Reads a path or a DataFrame."""
    if is_frame(source):
        return _of_frame("the DataFrame", source)
    path = Path(source)
    reading.check_size(path, _PER_BYTE * path.stat().st_size)
    if path.suffix.lower() in _PARQUET:
        return _of_frame(str(path), _by_extra("parquet", path))
    opener: Callable[[], IO[bytes]] = functools.partial(_unpacked, path)
    if path.suffix.lower() in _EXCEL:  # A sheet has titles and headers as a text file does.
        opener = functools.partial(io.BytesIO, _first_sheet(path).encode())
    try:
        return _of_text(str(path), opener, reading, expected)
    except (EOFError, OSError, zipfile.BadZipFile, lzma.LZMAError, zlib.error) as error:
        if getattr(error, "errno", None):
            raise
        raise ValueError(f"{path} is damaged ({error}). Copy or download it again.") from error
    except csv.Error as error:
        raise ValueError(f"{path}: {error}. Is a quotation mark not closed?") from error


def _unpacked(path: Path) -> IO[bytes]:
    if path.suffix.lower() != ".zip":
        openers: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
        file: IO[bytes] = openers.get(path.suffix.lower(), open)(path, "rb")
        return file
    with zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if not name.startswith("__MACOSX")]
        if len(names) != 1:
            raise ValueError(f"{path} holds {len(names)} files; unpack it, and give the table.")
        return archive.open(names[0])


def _by_extra(extra: str, path: Path, **options: Any) -> Any:
    import pandas as pd  # Training on images does without it.

    try:
        return getattr(pd, f"read_{extra}")(path, **options)
    except ImportError as error:
        raise ValueError(f'To read {path}, pip install "pdejax[{extra}]".') from error
    except Exception as error:  # Each engine raises its own kinds.
        raise ValueError(f"{path} is damaged, or no {extra.title()} file ({error}).") from error


def _first_sheet(path: Path) -> str:
    options = {"sheet_name": None, "header": None, "dtype": object, "na_filter": False}
    frames = _by_extra("excel", path, engine="calamine", **options)
    filled = [name for name, frame in frames.items() if not frame.empty]
    if filled[1:]:
        message = f"its sheet {filled[0]!r} is read, and not {listed(filled[1:])}"
        warnings.warn(f"{path}: {message}.", stacklevel=2)
    return str(frames[filled[0]].to_csv(header=False, index=False)) if filled else ""


def _of_frame(where: str, frame: Any) -> Sheet:
    if frame.empty:
        raise ValueError(f"{where} has no rows of data.")
    columns = []
    for name, series in frame.items():
        try:
            cells = cells_of(series)
        except TypeError as error:
            raise ValueError(f"{where} has lists or objects in {name!r}; drop it.") from error
        if isinstance(cells, Texts):
            cells = dataclasses.replace(cells, is_category=series.dtype == "category")
        columns.append(cells)
    return Sheet(where, [tidy(str(name)) for name in frame], columns, np.arange(1, len(frame) + 1))


def _of_text(
    where: str, opener: Callable[[], IO[bytes]], reading: Reading, expected: Expected
) -> Sheet:
    with opener() as file:
        recoded, num_bytes, num_lines = _survey(where, file, reading)

    def text() -> io.TextIOWrapper:
        return io.TextIOWrapper(opener() if recoded is None else io.BytesIO(recoded), "utf-8-sig")

    with text() as lines:
        first = [*itertools.islice(lines, _FEWEST_SAMPLED), *lines.readlines(_BYTES_SAMPLED)]
        has_old_newlines = lines.newlines not in ("\n", "\r\n")
    layout = find_layout(where, first[:_LINES_SAMPLED], expected.names, expected.values)
    needs = (_PER_CELL * layout.widest + _PER_ROW) * num_lines + _PER_COLUMN * layout.widest
    reading.check_size(where, _PER_BYTE * num_bytes + needs)

    mark = _mark(layout)
    # Given a path, pandas reads in several threads.
    is_plain = where.lower().endswith(_TEXT) and recoded is None and not has_old_newlines
    source = functools.partial(contextlib.nullcontext, where) if is_plain else text
    read = functools.partial(_read_csv, where, source, layout, mark)
    frame = read(texts := _text_columns(layout, mark, expected))
    if mixed := [c for c in frame if c not in texts and frame[c].dtype.kind not in "iuf"]:
        del frame
        frame = read({*texts, *mixed})
    rows = layout.skipped + 1 + np.arange(len(frame))
    columns = [cells_of(series) for _, series in frame.items()]
    return _checked(Sheet(where, layout.names, columns, rows, mark), layout, expected)


def _survey(where: str, file: IO[bytes], reading: Reading) -> tuple[bytes | None, int, int]:
    """A file as UTF-8, or None if it is that already; and how many bytes and lines it has."""
    from bs4 import UnicodeDammit

    most = int(min(reading.max_gigabytes * 1e9, 2**62) // _PER_BYTE)
    content = file.read(most + 1) if most < 2**30 else file.read()
    reading.check_size(where, _PER_BYTE * len(content))
    if not content:
        raise ValueError(f"{where} has no rows of data.")
    found = UnicodeDammit(content, user_encodings=_ENCODINGS)
    text, encoding = found.unicode_markup or "", found.original_encoding
    if encoding not in (*_ENCODINGS, "utf-16le", "utf-16be") or "\0" in text:
        raise ValueError(f"{where} is not text in UTF-8, UTF-16 or Windows-1252. Save it as CSV.")
    recoded = None if encoding == "utf-8" else text.encode()
    return recoded, len(content), text.count("\n") or text.count("\r")


def _mark(layout: Layout) -> str:
    """The decimal mark that the first numbers show, or else the delimiter's usual one."""
    numeric = (
        cells for cells in layout.sample if all(map(numerals.is_number, filter(None, cells)))
    )
    shown = (numerals.marks(cell) for cells in numeric for cell in cells)
    return next((m for m in shown if len(m) == 1), "," if layout.delimiter == ";" else ".")


def _text_columns(layout: Layout, mark: str, expected: Expected) -> set[int]:
    spelled = expected.spelled
    names = layout.names or [""] * layout.width
    used = [c for c in range(layout.width) if names[c] or any(layout.sample[c])]
    found = set()
    for place, c in enumerate(used):
        values = {numerals.parse(cell, mark) for cell in set(layout.sample[c]) - set(_EMPTY)}
        is_wanted = spelled is None or place in spelled or place - len(used) in spelled
        is_wanted |= names[c].lower() in expected.names
        if None in values or (is_wanted and not any(value % 1 for value in values if value)):
            found.add(c)
    return found


def _read_csv(
    where: str, source: Callable[[], Any], layout: Layout, mark: str, texts: Collection[int]
) -> Any:
    import pandas as pd

    try:
        with source() as file, warnings.catch_warnings(action="ignore"):
            return pd.read_csv(
                file,
                sep=r"\s+" if layout.delimiter == SPACES else layout.delimiter,
                names=range(layout.widest),
                skiprows=layout.skipped,
                decimal=mark,
                dtype=dict.fromkeys(texts, object),
                na_values={c: _EMPTY for c in range(layout.widest) if c not in texts},
                keep_default_na=False,
                skipinitialspace=True,
                skip_blank_lines=False,
            )
    except pd.errors.ParserError as error:
        if found := re.search(r"line (\d+), saw (\d+)", str(error)):
            raise ValueError(_too_long(where, found[1], found[2], layout.width)) from error
        if found := re.search(r"inside string starting at row (\d+)", str(error)):
            raise ValueError(_unclosed(f"{where}, row {int(found[1]) + 1}")) from error
        raise ValueError(f"{where} is no table: {error}") from error


def _checked(sheet: Sheet, layout: Layout, expected: Expected) -> Sheet:
    """Without its empty rows and columns. Rows that are no data are refused."""
    where, names, width = sheet.where, layout.names, layout.width
    filled = np.array([~is_empty(cells) for cells in sheet.columns])
    if filled[width:].any():
        row = filled[width:].any(0).argmax()
        count = np.flatnonzero(filled[:, row])[-1] + 1
        raise ValueError(_too_long(where, sheet.rows[row], count, width))
    kept = [c for c in range(width) if filled[c].any() or (names and names[c])]
    columns, rows = [sheet.columns[c] for c in kept], sheet.rows
    if not (used := np.asarray(filled.any(0))).all():
        columns, rows = [take(cells, used) for cells in columns], rows[used]
    sheet = Sheet(where, names and [names[c] for c in kept], columns, rows, sheet.mark)

    if not columns:
        raise ValueError(f"{where} has no rows of data.")
    _refuse_open_quotes(sheet, layout)
    _refuse_other_rows(sheet, expected.values)
    return sheet


def _refuse_open_quotes(sheet: Sheet, layout: Layout) -> None:
    """Two stray quotation marks make one cell of the rows between them. Prose may be as long."""
    for c, cells in enumerate(sheet.columns):
        values = cells.values if isinstance(cells, Texts) else []
        long = [v for v in values if "\n" in v and v.count(layout.delimiter) >= layout.width - 1]
        if long and np.median([len(value) for value in values]) < 30 + 30 * len(long):
            raise ValueError(_unclosed(sheet.place(c, long[0])))


def _refuse_other_rows(sheet: Sheet, values: Collection[str]) -> None:
    """Such as a note, a sum, or the header once more."""
    first, *others = sheet.columns
    if not isinstance(first, Texts):
        return
    is_word = first.each(lambda text: bool(text) and not numerals.is_number(text), bool)
    is_sum = first.each(lambda text: text.lower().rstrip(":") in _SUMS and text not in values, bool)
    kinds = {"is a sum": is_sum & (is_sum.sum() == 1) & (sheet.rows == sheet.rows[-1])}
    if others[1:]:
        kinds["has 1 cell, like a note"] = is_word & np.all([is_empty(c) for c in others], 0)
    if sheet.names and sheet.names[0] in first.values:
        same = [sheet.texts(c).each(name.__eq__, bool) for c, name in enumerate(sheet.names)]
        kinds["repeats the header"] = np.all(same, 0)
    for kind, rows in kinds.items():
        if rows.any():
            text = first.values[first.codes[rows.argmax()]]
            raise ValueError(
                f"{sheet.where}, row {sheet.rows[rows.argmax()]}, {kind}: {text[:60]!r}. Delete it."
            )


def _too_long(where: str, row: object, count: object, width: int) -> str:
    return (
        f"{where}, row {row}, has {count} cells where the table has {width}. Put a cell that holds "
        "the delimiter in quotes."
    )


def _unclosed(place: str) -> str:
    return f"{place}: a quotation mark is not closed."
