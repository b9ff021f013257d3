"""A table in memory, whatever it was read from."""

import dataclasses
import sys
import unicodedata
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

MISSING = frozenset({"", "?", "na", "n/a", "nan", "null", "#n/a"})
NO_NUMBER = MISSING | {"-", "--", "–", "—", ".", "none", "missing", "unknown"}


@dataclasses.dataclass(frozen=True)
class Texts:
    """A column of text: row `r` holds `values[codes[r]]`. Each value is distinct, and occurs.

    Attributes:
        is_category: Whether the source says so, even if the values look like numbers.
    """

    values: list[str]
    codes: np.ndarray
    is_category: bool = False

    def __len__(self) -> int:
        return len(self.codes)

    @property
    def counts(self) -> np.ndarray:
        return np.bincount(self.codes, minlength=len(self.values))

    def renamed(self, rename: Callable[[str], str]) -> "Texts":
        """Values that get the same name become one."""
        places: dict[str, int] = {}
        pairs = zip(self.values, self.counts, strict=True)
        codes = [places.setdefault(rename(v), len(places)) if n else 0 for v, n in pairs]
        return Texts(list(places), np.array(codes, np.int32)[self.codes], self.is_category)

    def each(self, fn: Callable[[str], Any], dtype: Any) -> np.ndarray:
        """`fn` of every row. It is called once for each value."""
        return np.asarray(np.array([fn(value) for value in self.values], dtype)[self.codes])


# Numbers are float64, with NaN for an empty cell.
Cells = Texts | np.ndarray


@dataclasses.dataclass(frozen=True)
class Sheet:
    """The columns of a table. Without a header, `names` is None.

    Attributes:
        rows: The number of each row, as a spreadsheet shows it.
        mark: The decimal mark of the columns that are numbers already.
    """

    where: str
    names: list[str] | None
    columns: list[Cells]
    rows: np.ndarray
    mark: str = "."

    def name(self, column: int) -> str:
        return (self.names and self.names[column]) or f"column {column + 1}"

    def texts(self, column: int) -> Texts:
        cells = self.columns[column]
        if isinstance(cells, Texts):
            return cells
        values, codes = np.unique(cells, return_inverse=True)
        texts = ["" if np.isnan(v) else np.format_float_positional(v, trim="-") for v in values]
        return Texts(texts, codes)

    def place(self, column: int, text: str) -> str:
        """Where `text` first stands in a column."""
        cells = self.texts(column)
        row = self.rows[np.argmax(cells.codes == cells.values.index(text))]
        return f"{self.where}, row {row}, {self.name(column)!r}"


def is_frame(source: Any) -> bool:
    return "pandas" in sys.modules and isinstance(source, sys.modules["pandas"].DataFrame)


def cells_of(series: Any) -> Cells:
    """A column of pandas, with its text stripped and in one Unicode composition."""
    if series.dtype.kind in "iuf":
        return np.asarray(series.to_numpy(float, na_value=np.nan))
    codes, found = series.factorize()
    values = [*map(str, found), ""]  # The code of a missing cell is -1.
    return Texts(values, codes % len(values)).renamed(tidy)


def tidy(text: str) -> str:
    return unicodedata.normalize("NFC", text.strip())


def near_twins(texts: Sequence[str]) -> tuple[str, str] | None:
    """Two texts that differ only in letter case, width, leading zeros or a full stop."""
    seen = {text: text for text in texts if len(text) == 1}  # A single letter's case may matter.
    for text in (text for text in texts if len(text) > 1):
        plain = unicodedata.normalize("NFKC", text).casefold().rstrip(".")
        if (
            first := seen.setdefault(plain.lstrip("0") if plain.isdecimal() else plain, text)
        ) != text:
            return first, text
    return None


def is_empty(cells: Cells) -> np.ndarray:
    return cells.each(lambda text: not text, bool) if isinstance(cells, Texts) else np.isnan(cells)


def take(cells: Cells, rows: np.ndarray) -> Cells:
    if isinstance(cells, Texts):
        return dataclasses.replace(cells, codes=cells.codes[rows]).renamed(str)
    return np.asarray(cells[rows])
