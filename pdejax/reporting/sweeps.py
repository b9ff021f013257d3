"""Measures against one setting, with their spread over seeds."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from pdejax.reporting.figures import panels
from pdejax.reporting.tables import Rows


def weight_diffusion_sweep(records: Rows, baseline: Rows, measures: Mapping[str, str]) -> Figure:
    """A panel for each measure against D, a line for each λ, and the natural baseline.

    Args:
        records: One for each run, with "weight", "diffusion" and each measure as a fraction.
        measures: The title of each measure.
    """
    figure, axes = panels(1, len(measures))
    for axis, (measure, title) in zip(axes.flat, measures.items(), strict=True):
        for weight in sorted({record["weight"] for record in records}):
            line = [record for record in records if record["weight"] == weight]
            plot_mean(axis, line, "diffusion", measure, label=f"λ = {weight:g}", scale=100)
        natural = 100 * np.mean([record[measure] for record in baseline])
        axis.axhline(natural, color="grey", linestyle="--", label="natural")
        axis.set(xscale="log", xlabel="D", title=f"{title}, %")
    axes[0, 0].legend(fontsize=8)
    return figure


def plot_mean(axis: Any, records: Rows, x: str, y: str, *, label: str, scale: float = 1) -> None:
    """The mean of `y` at each `x`, with bars of one standard deviation, where it is finite."""
    xs = sorted({r[x] for r in records} - {r[x] for r in records if not np.isfinite(r[y])})
    groups = [scale * np.array([r[y] for r in records if r[x] == value]) for value in xs]
    spread = [group.std(ddof=min(1, len(group) - 1)) for group in groups]
    means = [group.mean() for group in groups]
    axis.errorbar(xs, means, spread, marker="o", markersize=4, capsize=2, label=label)


def clean_against_robust(records: Rows, name: str, clean: str, robust: str) -> Figure:
    """A point for each distinct `name`, at the mean of its records, with their spread."""
    figure, ((axis,),) = panels(1, 1, size=(7.2, 4.2))
    for index, label in enumerate(dict.fromkeys(record[name] for record in records)):
        points = 100 * np.array([(r[clean], r[robust]) for r in records if r[name] == label])
        dx, dy = points.std(0, ddof=min(1, len(points) - 1))
        marker = "osD^vP*"[index % 7]
        axis.errorbar(*points.mean(0), dy, dx, marker, elinewidth=0.6, markersize=7, label=label)
    axis.set(xlabel=f"{clean}, %", ylabel=f"{robust}, %")
    axis.grid(alpha=0.3)
    figure.legend(loc="outside right center", fontsize=8)
    return figure
