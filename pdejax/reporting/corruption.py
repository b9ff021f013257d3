"""The record of the corruption benchmark, as a table and as a heat map."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from pdejax.data.corruptions.constants import BENCHMARK
from pdejax.reporting import figures, tables

Record = Mapping[str, Any]


def origin(record: Record) -> str:
    """Which sets a figure is from, and what its mean is over."""
    settings, count = record["settings"], len(record["averaged"])
    source = f"read from the files in {settings.get('folder')}"
    if settings["source"] == "generated":
        source = f"generated with seed {settings['seed']}, not the official files"
    mean = "" if count == len(BENCHMARK) else f" The mean is over {count}, not the benchmark's 15."
    return f"Corruptions of {record['num_examples']:,} {record['split']} images, {source}.{mean}"


def percent(fraction: float | None) -> str:
    return "undefined" if fraction is None else f"{100 * fraction:.1f}"


def table(record: Record) -> str:
    rows = [
        {"Accuracy, %": name}
        | {f"Severity {i}" if i == 1 else str(i): percent(a) for i, a in enumerate(row, 1)}
        | {"Mean": percent(sum(row) / len(row))}
        for name, row in _rows(record).items()
    ]
    low, high = map(percent, record["interval"])
    lines = [
        origin(record),
        f"Mean accuracy {percent(record['accuracy'])} (95% interval {low} to {high}), "
        f"mean error {percent(record['mean_error'])}, clean {percent(record['clean_accuracy'])}.",
    ]
    if "baseline" in record:
        ratios = record["baseline"]
        lines.append(
            f"With the errors of {ratios['run']} as 100: mCE {percent(ratios['mce'])}, at severity "
            f"5 {percent(ratios['severity5_mce'])}; relative mCE {percent(ratios['relative_mce'])}."
        )
        if None in ratios.values():
            lines.append("A ratio is undefined where some corruption costs the baseline nothing.")
    return "\n".join([tables.markdown(rows), "", *lines])


def heat_map(record: Record) -> Figure:
    rows = _rows(record)
    figure = figures.heat_map(100 * np.array(list(rows.values())), list(rows), list("12345"))
    figure.axes[0].set_xlabel("Severity")
    figure.suptitle(f"Accuracy, %\n{origin(record)}", fontsize=9, wrap=True, parse_math=False)
    return figure


def _rows(record: Record) -> dict[str, list[float]]:
    """The corruptions of the mean, the mean, and then the extras."""
    counted = {name: record["accuracies"][name] for name in record["averaged"]}
    extras = {f"{n} (extra)": row for n, row in record["accuracies"].items() if n not in counted}
    return (
        counted | {f"mean of {len(counted)}": np.mean(list(counted.values()), 0).tolist()} | extras
    )
