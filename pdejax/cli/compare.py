"""Puts the stored results of finished runs in one table and one plot.

    pdejax compare runs/natural runs/heat runs/drift

It measures nothing itself. A cell is empty if `pdejax evaluate` has not yet measured it.
"""

import warnings
from typing import Any

from pdejax._util import files
from pdejax.cli import flags
from pdejax.cli.flags import Flag
from pdejax.data.units import UNITS
from pdejax.evaluation.sample import SPLITS
from pdejax.reporting import comparison, figures, tables
from pdejax.robustness.threats import NORMS
from pdejax.runs.folder import Run, output_path

FLAGS = {
    "Flags": [
        Flag("runs", list, "A run folder. These may also follow the flags, bare."),
        Flag("output", str, "Write OUTPUT.md, OUTPUT.csv and OUTPUT.png.", default="comparison"),
        Flag("split", str, "The examples whose results to show.", SPLITS, "the runs' own"),
        Flag("epsilon", float, "The radius whose results to show.", default="the headlines'"),
        Flag("norm", str, "The norm of that radius.", NORMS, "linf"),
        Flag("units", str, "Those of that radius, on a table.", UNITS, "raw, with --epsilon"),
    ]
}


def work(given: dict[str, Any]) -> None:
    flags.require(given, "runs")
    stem = given.get("output", "comparison")
    text, sheet, plot = (output_path(f"{stem}.{suffix}") for suffix in ("md", "csv", "png"))
    runs = [Run.open(folder) for folder in dict.fromkeys(given["runs"])]
    found = comparison.compare(
        runs,
        given.get("split"),
        given.get("epsilon"),
        given.get("norm", "linf"),
        given.get("units"),
    )
    for gap in found.gaps:
        warnings.warn(gap, stacklevel=1)
    files.write(text, found.table + "\n")
    files.write(sheet, tables.csv_text(found.rows))
    figures.save(comparison.plot(found), plot)
    print(f"{found.table}\n\nThe files are {text}, {sheet} and {plot}.")
