"""Writes docs/results.md from the records and the template in results/.

    python -m experiments.results

To add a figure, run an experiment with --record=results/NAME.jsonl, and name it in page.md.jinja.
"""

import dataclasses
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from experiments import published, records
from pdejax._util import files
from pdejax.cli import program
from pdejax.reporting import tables

ROOT = Path(__file__).resolve().parents[1]

_AS_THEY_ARE = ("Minutes", "Hours", "Block", "Votes")  # All other columns are fractions.


@dataclasses.dataclass
class Records:
    """One file of records. Of two figures for one row, seed and column, the later stands."""

    path: Path

    def __post_init__(self) -> None:
        self.lines = records.read(self.path)
        self.rows: dict[str, dict[int, list[tuple[str, Any]]]] = {}  # The latest figures first.
        for row in (row for line in self.lines for row in line["rows"]):
            seeds = self.rows.setdefault(next(iter(row.values())), {})
            measured = [(title, value) for title, value in row.items() if value is not None]
            seeds[row["Seed"]] = [*measured, *seeds.get(row["Seed"], [])]

    def values(self, row: str, column: str) -> np.ndarray:
        """One for each seed, with fractions in percent. `column` is how the title begins."""
        if row not in self.rows:
            raise ValueError(f"{self.path.name} has no row {row!r}.")
        found = [
            next(value for title, value in figures if title.startswith(column))
            for figures in self.rows[row].values()
            if any(title.startswith(column) for title, _ in figures)
        ]
        return np.array(found) * (1 if column.startswith(_AS_THEY_ARE) else 100)

    def mean(self, row: str, column: str) -> float:
        values = self.values(row, column)
        if not len(values):
            raise ValueError(f"{self.path.name} has no figure {column!r} for {row!r}.")
        return float(values.mean())

    def cell(self, row: str, column: str) -> str:
        """The mean, and the deviation if there are several seeds."""
        values, digits = self.values(row, column), 2 if column.startswith("Block") else 1
        if len(values) < 2 or column == "Minutes":
            return f"{values.mean():.{digits}f}" if len(values) else "not run"
        return f"{values.mean():.{digits}f} ± {values.std(ddof=1):.{digits}f}"

    def table(
        self, head: str, columns: Sequence[str], rows: Mapping[str, str] | None = None
    ) -> str:
        """`rows` maps each label to the name of its row; by default all stand under their own."""
        return tables.markdown(
            [
                {head: label} | {column: self.cell(row, column) for column in columns}
                for label, row in (rows or {name: name for name in self.rows}).items()
            ]
        )

    def source(self, *intervals: str) -> str:
        """The captions, the widest 95% interval of these columns, the seeds, and a link."""
        captions = dict.fromkeys(line["caption"] for line in self.lines)
        reaches = [f"±{self._reach(column):.1f} for {column}" for column in intervals]
        spread = [f"95% intervals reach {', '.join(reaches)}."] if intervals else []
        seeds = sorted({seed for row in self.rows.values() for seed in row})
        span = f"Seeds {seeds[0]} {'and' if len(seeds) == 2 else 'to'} {seeds[-1]}"
        seeded = span if len(seeds) > 1 else f"Seed {seeds[0]}"
        return " ".join([*captions, *spread, f"{seeded} ([record](../results/{self.path.name}))."])

    def sample(self, column: str) -> str:
        """How many images are behind a column, and its widest 95% interval."""
        return f"{self._count(column):,} images (±{self._reach(column):.1f})"

    def _count(self, column: str) -> int:
        return min(line["counts"][column] for line in self.lines if column in line["counts"])

    def _reach(self, column: str) -> float:
        shares = np.concatenate([self.values(row, column) for row in self.rows]) / 100
        return float(196 * np.sqrt(shares * (1 - shares) / self._count(column)).max())


def render(folder: Path) -> str:
    environment = jinja2.Environment(
        undefined=jinja2.StrictUndefined, keep_trailing_newline=True, trim_blocks=True
    )
    template = environment.from_string((folder / "page.md.jinja").read_text("utf-8"))
    known = {path.stem: Records(path) for path in folder.glob("*.jsonl")}
    return template.render(known, published=published)


def work(given: dict[str, Any]) -> None:
    files.write(ROOT / "docs" / "results.md", render(ROOT / "results"))


if __name__ == "__main__":
    sys.exit(program.run(work, __doc__, {}))
