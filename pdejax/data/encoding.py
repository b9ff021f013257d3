"""What each column of a table became. A run keeps this, so that it reads new tables alike."""

import dataclasses
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from pdejax._util import checks
from pdejax._util.text import listed

NUMBER, BINARY, YES_NO, CATEGORY = "number", "two numbers", "yes or no", "category"
LABEL, LEFT_OUT = "label", "left out"


@dataclasses.dataclass(frozen=True)
class Column:
    """One column. Its figures are those of the training part.

    Attributes:
        values: Of a category. Each becomes a feature that is 0 or 1.
        fill: What stands in for a missing cell. Without it, such a cell is refused.
        reason: Why it is left out, or why it is the label.
        unit: The word that follows its numbers, if any.
    """

    name: str
    kind: str
    values: tuple[str, ...] = ()
    fill: float | str | None = None
    low: float = 0.0
    high: float = 1.0
    deviation: float = 0.0
    reason: str = ""
    unit: str = ""

    @classmethod
    def of_numbers(cls, name: str, numbers: np.ndarray) -> "Column":
        low, high = float(numbers.min()), float(numbers.max())
        is_binary = low < high and ((numbers == low) | (numbers == high)).all()
        fill = float(np.partition(numbers, middle := (len(numbers) - 1) // 2)[middle])
        deviation = float(numbers.std(dtype=float)) if low < high else 0.0
        return cls(name, BINARY if is_binary else NUMBER, (), fill, low, high, deviation)

    @property
    def features(self) -> list[str]:
        if self.kind == CATEGORY:
            return [f"{self.name}={value}" for value in self.values]
        return [] if self.kind in (LABEL, LEFT_OUT) else [self.name]


@dataclasses.dataclass(frozen=True)
class Encoding:
    """All the columns of a table, in its order. It prints as a summary.

    Attributes:
        is_named: Whether the names are a header's.
    """

    columns: tuple[Column, ...]
    is_named: bool

    @classmethod
    def of_vectors(cls, inputs: np.ndarray, names: Sequence[str] | None = None) -> "Encoding":
        named = names or [f"column {number + 1}" for number in range(inputs.shape[1])]
        return cls(tuple(map(Column.of_numbers, named, inputs.T)), names is not None)

    @classmethod
    def from_json(cls, record: Mapping[str, Any]) -> "Encoding":
        columns = (Column(**each | {"values": tuple(each["values"])}) for each in record["columns"])
        return cls(tuple(columns), record["is_named"])

    @property
    def used(self) -> list[Column]:
        return [column for column in self.columns if column.features]

    @property
    def by_feature(self) -> list[Column]:
        """The column behind each feature."""
        return [column for column in self.columns for _ in column.features]

    @property
    def feature_names(self) -> tuple[str, ...] | None:
        """Those of the header, in which a column may have none."""
        pairs = ((p, name) for p, column in enumerate(self.columns, 1) for name in column.features)
        names = tuple("" if name == f"column {place}" else name for place, name in pairs)
        return names if self.is_named else None

    def find(self, name: str, flag: str) -> Column:
        """The used column that a user means by a name, or by a number from 1."""
        names = [column.name for column in self.columns]
        column = self.columns[place_of(name, names, "The data", f"{flag} names it")]
        if not column.features:
            what = "the label" if column.kind == LABEL else "left out"
            raise ValueError(f"{flag} names {column.name!r}, which is {what}, and so no input.")
        return column

    def warn_if_far(self, where: str, inputs: np.ndarray) -> None:
        """Of values that lie beyond the training range by more than that range's own width."""
        far = []
        for column, values in zip(self.by_feature, inputs.T, strict=True):
            width = column.high - column.low
            outside = (values < column.low - width) | (values > column.high + width)
            if width and outside.any():
                far.append((int(outside.sum()), column, values[outside][0]))
        if far:
            count, worst, value = max(far, key=lambda each: each[0])
            others = [column.name for _, column, _ in far if column is not worst]
            warnings.warn(
                f"{where} lies far outside the training range: {worst.name!r} has {count:,} "
                f"value(s) such as {value:.4g}, where training had {worst.low:.4g} to "
                f"{worst.high:.4g}" + (f", and so do {listed(others)}" if others else "") + ". "
                "Are its units those of the training data?",
                stacklevel=2,
            )

    def __str__(self) -> str:
        groups: dict[str, list[str]] = {}
        for column in self.columns:
            title = {
                NUMBER: "numbers",
                CATEGORY: "categories, with a feature for each value",
                LABEL: f"the label, {column.reason}",
                LEFT_OUT: f"left out, {column.reason}",
            }.get(column.kind, column.kind)
            count = f" ({len(column.values)})" if column.kind == CATEGORY else ""
            groups.setdefault(title, []).append(column.name + count)
        return "\n".join(f"  {title}: {listed(names, 8)}" for title, names in groups.items())


def place_of(name: str, names: Sequence[str], where: str, why: str, numbers: bool = True) -> int:
    """A column by its name, else by that in any letter case, else by its number from 1."""
    name = name.strip()
    exact = [c for c, text in enumerate(names) if text == name]
    found = exact or [c for c, text in enumerate(names) if text.lower() == name.lower()]
    if not found and numbers and name.isdecimal() and 1 <= int(name) <= len(names):
        return int(name) - 1
    if len(found) == 1:
        return found[0]
    raise ValueError(
        f"{where} has {len(found) or 'no'} columns named {name!r}, but {why}. Its {len(names):,} "
        f"columns are {listed(names, 8)}." + ("" if found else checks.suggestion(name, names))
    )
