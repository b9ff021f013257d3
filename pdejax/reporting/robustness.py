"""Pictures of what attacks and certificates found."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from matplotlib.figure import Figure

from pdejax._util import binomial
from pdejax._util.types import BatchedFn
from pdejax.data import Dataset, Split
from pdejax.data.dataset import as_float
from pdejax.reporting import boundaries, tables
from pdejax.reporting.figures import panels
from pdejax.robustness.audit import Audit

_IMAGES_SHOWN = 8


def accuracy_against_radius(points: tables.Rows, distances: np.ndarray | None) -> Figure:
    """A line for each attack among these "curve" measurements, with its 95% band.

    Given each example's distance to its nearest error, the stronger attack's line has every radius.
    """
    figure, ((axis,),) = panels(1, 1, size=(5.2, 3.6))
    for name in sorted({point["settings"]["attack"] for point in points}):
        line = [point for point in points if point["settings"]["attack"] == name]
        radii, size = [point["settings"]["epsilon"] for point in line], line[0]["num_examples"]
        grid, counts = np.array(radii), np.array([round(size * p["accuracy"]) for p in line])
        style = "s--" if name == "pgd" else "o-"
        if name != "pgd" and distances is not None:
            grid, style = np.linspace(0, radii[-1], 400), "-"
            counts = (distances[None] > grid[:, None]).sum(1)
        label = tables.curve_name(line[0]["settings"])
        axis.plot(grid, 100 * counts / size, style, markersize=4, label=label)
        band = np.array([binomial.interval(count, size) for count in counts])
        axis.fill_between(grid, *(100 * band.T), alpha=0.15)
        axis.set_xticks(radii, [tables.length(radius) for radius in radii])
    settings = points[0]["settings"]
    axis.set(xlabel=f"ε, in {tables.NORM_NAMES[settings['norm']]}{_units(settings)}", ylim=(0, 100))
    axis.set(ylabel="Accuracy, %", title=_examples(points[0]))
    axis.legend()
    return figure


def accuracy_against_time(pairs: Sequence[tables.Rows]) -> Figure:
    """The clean and the attacked accuracy, with their 95% bands. The axis is even in √t."""
    figure, ((axis,),) = panels(1, 1, size=(5.2, 3.6))
    times = np.array([clean["settings"]["time"] for clean, _ in pairs])
    for line in zip(*pairs, strict=True):
        label = f"{tables.kind_name(line[0])}, on {line[0]['num_examples']:,}"
        axis.plot(times**0.5, [100 * m["accuracy"] for m in line], "o-", markersize=4, label=label)
        axis.fill_between(
            times**0.5, *(100 * np.array([m["interval"] for m in line]).T), alpha=0.15
        )
    axis.set_xticks(times**0.5, [f"{time:g}" for time in times])
    axis.set(xlabel="t", ylabel="Accuracy, %", ylim=(0, 100))
    axis.set_title(f"On {pairs[0][0]['split']} examples, with 95% intervals")
    axis.legend()
    return figure


def certified_accuracy(radii: np.ndarray, measurement: Mapping[str, Any]) -> Figure:
    """The share of examples certified beyond each radius. `radii` is negative where none is."""
    figure, ((axis,),) = panels(1, 1, size=(5.2, 3.6))
    settings = measurement["settings"]
    grid = np.linspace(0, 1.1 * max(radii.max(), settings["noise_std"]), 300)
    counts = (radii[None] >= grid[:, None]).sum(1)
    axis.plot(grid, 100 * counts / len(radii))
    band = np.array([binomial.interval(count, len(radii)) for count in counts])
    axis.fill_between(grid, *(100 * band.T), alpha=0.15)
    about = "noise {noise_std:g}, {num_samples:,} votes, α = {alpha:g}".format(**settings)
    axis.set(xlabel=f"ℓ2 radius{_units(settings)}", ylabel="Certified accuracy, %")
    axis.set(xlim=(0, grid[-1]), ylim=(0, 100))
    axis.set_title(f"The smoothed classifier: {about}\n{_examples(measurement)}", fontsize=10)
    return figure


def errors(
    fn: BatchedFn, dataset: Dataset, examples: Split, found: Audit, title: str
) -> Figure | None:
    """The adversarial examples of an audit, or None if inputs of this kind have no picture."""
    rows = np.flatnonzero(found.correct & ~found.robust)[
        : _IMAGES_SHOWN if dataset.is_images else None
    ]
    clean, adversarial = as_float(examples.inputs[rows]), found.adversarial[rows]
    if boundaries.can_draw(dataset):
        figure = boundaries.decision_boundaries({title: fn}, examples)
        figure.set_size_inches(7, 5.2)
        arrows: dict[str, Any] = {"angles": "xy", "scale_units": "xy", "scale": 1, "width": 0.002}
        figure.axes[0].quiver(*clean.T, *(adversarial - clean).T, **arrows)
        return figure
    if not dataset.is_images or examples.inputs.shape[3] not in (1, 3):
        return None

    low, high = dataset.bounds or (found.adversarial.min(), found.adversarial.max())
    count = min(len(rows), _IMAGES_SHOWN)
    figure, axes = panels(3, _IMAGES_SHOWN, size=(1.25, 1.5))
    figure.suptitle(
        f"{title}: clean, the change enlarged, adversarial" if count else f"{title}: none"
    )
    for axis in axes.flat:
        axis.set_axis_off()
    predicted = np.asarray(fn(jnp.asarray(adversarial[:count]))).argmax(1) if count else []
    for column, label in enumerate(predicted):
        change = adversarial[column] - clean[column]
        before, after = (np.interp(x[column], (low, high), (0, 1)) for x in (clean, adversarial))
        shown = (before, 0.5 + change / (2 * abs(change).max() or 1), after)
        names = (dataset.class_names[examples.labels[rows[column]]], "", dataset.class_names[label])
        for axis, image, name in zip(axes[:, column], shown, names, strict=True):
            axis.imshow(image, cmap="grey", vmin=0, vmax=1)
            axis.set_title(name, fontsize=9, parse_math=False)
    return figure


def _units(settings: Mapping[str, Any]) -> str:
    return ", in deviations of each column" if "units" in settings else ""


def _examples(measurement: Mapping[str, Any]) -> str:
    return f"{measurement['num_examples']:,} {measurement['split']} examples, with 95% intervals"
