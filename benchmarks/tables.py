"""The time and the memory that a table takes to load, beside pandas alone.

    python -m benchmarks.tables

The tables are random, and are written to a temporary folder.
"""

import sys
import tempfile
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import pdejax
from benchmarks import report
from benchmarks.harness import Side, Work, peak_gigabytes, race
from pdejax._util import checks
from pdejax.cli import flags, program
from pdejax.reporting import tables

# Rows, features, and their decimal places. With none they are single digits.
SHAPES = {
    "million": (1_000_000, 9, 6),
    "ten_million": (10_000_000, 9, 6),
    "narrow": (2_000_000, 1, 0),
    "digits": (400_000, 9, 0),
    "wide": (1_000, 10_000, 0),
}
FLAGS = [flags.Flag("shapes", tuple[str, ...], "Those to run.", tuple(SHAPES), "all")]


def write(path: Path, rows: int, features: int, places: int) -> None:
    rng, part = np.random.default_rng(0), min(rows, 100_000)
    size = (part, features)
    frame = pd.DataFrame(
        rng.normal(size=size).round(places) if places else rng.integers(0, 10, size)
    )
    frame = frame.add_prefix("x").assign(label=rng.integers(0, 3, part))
    header, _, body = frame.to_csv(index=False).partition("\n")
    path.write_text(header + "\n" + body * (rows // part))


def load(_: None, path: Path, library: bool) -> Work:
    """The result is the peak memory before the first load, in MB."""
    read = pd.read_csv if library else pdejax.load_dataset
    before = 1e3 * peak_gigabytes()
    warnings.simplefilter("ignore")

    def once() -> list[float]:
        read(path)
        return [before]

    return Work(once, once)


def work(given: dict[str, Any]) -> None:
    report.keep_off_accelerators()
    print(report.host())
    rows = []
    for name in given.get("shapes", SHAPES):
        checks.choice("shapes", name, SHAPES)
        with tempfile.TemporaryDirectory() as folder:
            write(path := Path(folder, "table.csv"), *SHAPES[name])
            sides = {
                side: Side("tables.load", {"path": path, "library": side == "pandas"})
                for side in ("pdejax", "pandas")
            }
            found, size = (
                race(sides, None, 3 if SHAPES[name][0] < 1e7 else 1, None),
                path.stat().st_size / 1e6,
            )
        ours = found["pdejax"]
        rows.append(
            {
                "Rows × columns": f"{SHAPES[name][0]:,} × {SHAPES[name][1] + 1:,}",
                "File, MB": f"{size:.0f}",
                "Seconds": f"{ours.median:.2f}",
                "pandas alone": f"{found['pandas'].median:.2f}",
                "Peak, MB": f"{1e3 * ours.gigabytes:.0f}",
                "Before loading": f"{ours.result[0]:.0f}",
            }
        )
    print(f"\n{tables.markdown(rows)}")


if __name__ == "__main__":
    sys.exit(program.run(work, __doc__, {"Flags": FLAGS}))
