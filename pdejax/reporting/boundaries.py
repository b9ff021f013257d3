"""Decision boundaries of two-class models of two inputs."""

from collections.abc import Mapping

import jax
import numpy as np
from matplotlib.figure import Figure

from pdejax._util.types import BatchedFn
from pdejax.data import Dataset, Split
from pdejax.reporting.figures import panels

_RESOLUTION = 200
_CLASS_COLOURS = np.array(["#2166ac", "#b2182b"])


def can_draw(dataset: Dataset) -> bool:
    return dataset.train.inputs.shape[1:] == (2,) and len(dataset.class_names) == 2


def decision_boundaries(models: Mapping[str, BatchedFn], points: Split, columns: int = 4) -> Figure:
    """A panel for each title: the probability of class 1, the line where it is ½, the points."""
    margin = np.where(points.inputs.std(0) > 0, 0.05 * np.ptp(points.inputs, axis=0), 1)
    low, high = points.inputs.min(0) - margin, points.inputs.max(0) + margin
    xs, ys = np.meshgrid(*np.linspace(low, high, _RESOLUTION, dtype=np.float32).T)
    grid = jax.numpy.stack([xs.ravel(), ys.ravel()], axis=1)

    columns = min(columns, len(models))
    figure, axes = panels(-(-len(models) // columns), columns, size=(3.3, 2.7))
    for axis, (title, fn) in zip(axes.flat, models.items(), strict=False):
        share = np.asarray(jax.nn.softmax(fn(grid)))[:, 1].reshape(xs.shape)
        extent = (low[0], high[0], low[1], high[1])
        axis.imshow(
            share, "RdBu_r", aspect="auto", vmin=-1.2, vmax=2.2, extent=extent, origin="lower"
        )
        if share.min() < 0.5 < share.max():
            axis.contour(xs, ys, share, levels=[0.5], colors="black", linewidths=1.2)
        axis.scatter(*points.inputs.T, c=_CLASS_COLOURS[points.labels], s=5, linewidths=0)
        axis.set_title(title, fontsize=10)
        axis.set(xticks=[], yticks=[])
    for axis in axes.flat[len(models) :]:
        axis.set_visible(False)
    return figure
